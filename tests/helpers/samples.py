"""Questions that tests ask of a profile and its samples."""

from helpers.tolerances import about


def names(sample, kind=None):
    return [frame.name for frame in sample.stack if kind in (None, frame.kind)]


def samples_in(profile, name):
    """The samples with a frame of that name. There are some."""
    found = [sample for sample in profile.samples if name in names(sample)]
    assert found, f"{name} was not sampled\n{profile.report()}"
    return found


def codes(profile):
    return {diagnostic.code for diagnostic in profile.diagnostics}


def diagnostics(profile, code):
    return [diagnostic for diagnostic in profile.diagnostics if diagnostic.code == code]


def share(samples, holds):
    return sum(map(bool, map(holds, samples))) / len(samples)


def assert_new_thread_burnt(profile, name, seconds):
    """On a busy machine a new thread is found late, and its first moments are `[not sampled]`."""
    (tid,) = {sample.tid for sample in samples_in(profile, name)}
    thread = profile.filter(tid=tid)
    assert thread.total_seconds(name) + thread.total_seconds("[not sampled]") == about(seconds)
    assert thread.total_seconds(name) > seconds / 2


def labels_in(profile, name):
    """The one set of labels that all samples of that function have."""
    (labels,) = {tuple(sample.labels.items()) for sample in samples_in(profile, name)}
    return dict(labels)
