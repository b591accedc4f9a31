"""Links samples to OpenTelemetry's spans, once the program has imported its SDK.

A span processor sees spans start and end, but not which one is current: a span may be started for
work elsewhere, and ended by another thread. So the labels change where the current span does.
"""

import sys

from profcore.record.host import imports, labels

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

marks_spans = False
"""Whether spans get the attribute by which Grafana finds their profiles in Pyroscope."""

_NO_SPAN = {"span_id": None, "trace_id": None}
_is_following = False


def _link_current_span() -> None:
    span = sys.modules["opentelemetry.trace"].get_current_span().get_span_context()
    if span.is_valid and span.trace_flags.sampled:  # No server knows any other.
        labels.enter(None, {"span_id": f"{span.span_id:016x}", "trace_id": f"{span.trace_id:032x}"})
    elif labels.current():
        labels.enter(None, _NO_SPAN)


def _wrap_switch(original: "Callable[..., Any]") -> "Callable[..., Any]":
    def switch(*args: "Any", **kwargs: "Any") -> "Any":
        result = original(*args, **kwargs)
        try:
            if _is_following and labels.follow():
                _link_current_span()
        except Exception:  # A span may be a test's stand-in.
            labels.enter(None, _NO_SPAN)
        return result

    return switch


def _hook(sdk: "Any") -> None:
    def on_start(processor: object, span: "Any", parent_context: object = None) -> None:
        if _is_following and marks_spans:
            span.set_attribute("pyroscope.profile.id", f"{span.get_span_context().span_id:016x}")

    processor = type("ProfcoreSpanProcessor", (sdk.SpanProcessor,), {"on_start": on_start})

    def wrap_creation(original: "Callable[..., None]") -> "Callable[..., None]":
        def create(provider: "Any", /, *args: "Any", **kwargs: "Any") -> None:
            original(provider, *args, **kwargs)
            provider.add_span_processor(processor())

        return create

    runtime = type(sys.modules["opentelemetry.context"]._RUNTIME_CONTEXT)
    labels.patches.wrap(runtime, "attach", _wrap_switch)
    labels.patches.wrap(runtime, "detach", _wrap_switch)
    labels.patches.wrap(sdk.TracerProvider, "__init__", wrap_creation)
    # Asking the API for its provider might make one.
    provider = sys.modules["opentelemetry.trace"]._TRACER_PROVIDER
    if isinstance(provider, sdk.TracerProvider):
        provider.add_span_processor(processor())


def follow() -> None:
    global _is_following
    _is_following = True
    imports.when_imported("opentelemetry.sdk.trace", _hook)


def unfollow() -> None:
    global _is_following
    _is_following = False
