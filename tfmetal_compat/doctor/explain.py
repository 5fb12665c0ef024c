"""Recognizes known errors in a traceback or a log."""

from __future__ import annotations

from typing import NamedTuple

from tfmetal_compat.doctor import logs
from tfmetal_compat.doctor.signatures import Signature, signatures


class Explanation(NamedTuple):
    name: str
    evidence: str  # The message that was recognized.
    cause: str
    remedy: str
    fix: str  # The fix that cures it, if one does.


def explain(text: str | bytes, *, fixes_on: bool = False) -> list[Explanation]:
    """One finding for each known error in the text.

    Pass `fixes_on` if the text comes from a run that already had the import.
    """
    squeezed = logs.squeeze(logs.decode(text) if isinstance(text, bytes) else text)

    def first_of(*phrases: str) -> str | None:
        return next((phrase for phrase in phrases if logs.squeeze(phrase) in squeezed), None)

    # Other libraries that link to TensorFlow fail with the very words that the plugin does.
    another_library = first_of("Error: dlopen") and not first_of("libmetal", "tensorflow-plugins")
    found: dict[str, Explanation] = {}
    for signature in signatures():
        name = signature.name
        if name in found or (another_library and name == "plugin-version"):
            continue
        evidence = first_of(*signature.phrases)
        if evidence and (not signature.beside or first_of(*signature.beside)):
            remedy = _remedy(signature, fixes_on)
            found[name] = Explanation(name, evidence, signature.cause, remedy, signature.fix)
            # A later, more general signature must not claim the same words.
            for phrase in signature.phrases:
                squeezed = squeezed.replace(logs.squeeze(phrase), " ")
    return list(found.values())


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
