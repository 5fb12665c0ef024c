"""Recognizes known errors in a traceback or a log."""

from __future__ import annotations

from typing import NamedTuple

from tfmetal_compat.doctor import import_errors, logs, run_errors
from tfmetal_compat.doctor.signature import Signature


class Explanation(NamedTuple):
    name: str
    evidence: str  # The message that was recognized.
    cause: str
    remedy: str
    fix: str  # The fix that cures it, if one does.
    is_harmless: bool = False


def explain(text: str | bytes, *, fixes_on: bool = False) -> list[Explanation]:
    """One for each known message in the text, the harmless ones last.

    Pass `fixes_on` if the text comes from a run that already had the import.
    """
    squeezed = logs.squeeze(logs.decode(text) if isinstance(text, bytes) else text)

    def first_of(*phrases: str) -> str | None:
        return next((phrase for phrase in phrases if logs.squeeze(phrase) in squeezed), None)

    # Other libraries that link to TensorFlow fail with the very words that the plugin does.
    another_library = first_of("Error: dlopen") and not first_of("libmetal", "tensorflow-plugins")
    found: dict[str, Explanation] = {}
    replaced = {"plugin-version"} if another_library else set()
    for signature in (*import_errors.signatures(), *run_errors.SIGNATURES):
        name = signature.name
        if name in found or name in replaced:
            continue
        evidence = first_of(*signature.phrases)
        if evidence and (not signature.beside or first_of(*signature.beside)):
            remedy = _remedy(signature, fixes_on)
            found[name] = Explanation(
                name, evidence, signature.cause, remedy, signature.fix, signature.is_harmless
            )
            replaced.update(signature.replaces)
            # A later, more general signature must not claim the same words.
            for phrase in signature.phrases:
                squeezed = squeezed.replace(logs.squeeze(phrase), " ")
    return sorted(found.values(), key=lambda explanation: explanation.is_harmless)


def _remedy(signature: Signature, fixes_on: bool) -> str:
    if not signature.fix:
        return signature.remedy
    if fixes_on:
        return (
            f"{signature.remedy} The fix `{signature.fix}` is meant to prevent this: check that "
            "TFMETAL_COMPAT and TFMETAL_COMPAT_SKIP leave it on."
        )
    return (
        "Add `import tfmetal_compat` to the script, or start it with `tfmetal-compat run`: the fix "
        f"`{signature.fix}` cures this. Otherwise: {signature.remedy}"
    )
