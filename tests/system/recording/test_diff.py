import profcore


def test_a_regression_is_found_in_real_runs(run):
    before, after = run("""
        def steady():
            end = time.thread_time() + 0.2
            while time.thread_time() < end: pass

        def regressed(seconds):
            end = time.thread_time() + seconds
            while time.thread_time() < end: pass

        def record(seconds):
            with profcore.profile(enabled=True) as session:
                steady()
                regressed(seconds)
            return session.profile

        hand_over(profiles=[record(0.05), record(0.5)])
    """).profiles
    grown = {change.name for change in profcore.diff(before, after).regressions(10)}
    assert "regressed" in grown
    assert "steady" not in grown
    assert "regressed" not in {
        change.name for change in profcore.diff(after, before).regressions(0)
    }
