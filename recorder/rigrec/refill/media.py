"""Refills a device's video and sound from its clips. A bad clip does not stand in the others' way."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

from rigrec.driver import Log, report_progress
from rigrec.errors import InputError, MissingExtraError
from rigrec.model.gap import Gap
from rigrec.reader.placement import DevicePlacer
from rigrec.reader.session import Session
from rigrec.reader.values import BatchSource
from rigrec.refill.clips import OpenClip
from rigrec.refill.parts import store
from rigrec.refill.patch import Patch
from rigrec.refill.patching import Patcher
from rigrec.refill.video import VideoPatcher


def refill_media(session: Session, device: str, placer: DevicePlacer, log: Log) -> list[str]:
    """Returns what stood in the way."""
    remarks: list[str] = []
    for name, live in placer.live.items():
        is_in_clips = live.info.kind in ("video", "audio") and live.info.clock
        if not (is_in_clips and session[name].gaps and len(session[name])):
            continue
        report_progress(f"refilling {live.info.name}")
        remarks += log.remarks
        with ExitStack() as stack:
            files = []
            for clip in log.clips:
                try:
                    files.append(OpenClip(clip, live.info, stack))
                except (InputError, MissingExtraError) as error:
                    remarks.append(str(error))
            try:
                store(session, device, _patches(session, placer, name, files) if files else (), is_media=True)
            except InputError as error:
                remarks.append(str(error))
    return remarks


def _patches(
    session: Session, placer: DevicePlacer, name: str, files: Sequence[OpenClip]
) -> Iterator[tuple[str, Patch]]:
    live, rows, gaps, is_found = placer.live[name], placer.timed[name][0], session[name].gaps, False
    jobs: Iterable[tuple[Patcher, list[Gap]]]
    if live.info.kind == "video":
        jobs = [(VideoPatcher(live, rows, files, placer.redactions()), gaps)]
    else:
        from rigrec.refill.sound import SoundPatcher, in_groups  # SciPy is slow to import

        source = BatchSource(session.folder.files, live.batches)
        jobs = ((SoundPatcher(live, rows, source, files, group), group) for group in in_groups(gaps))
    for patcher, its_gaps in jobs:
        if patcher.extent_s():
            is_found = True
            yield from ((name, patch) for patch in patcher.patches(its_gaps))
    if not is_found:
        raise InputError(f"nothing of {name} was found in {files[0].clip.path.name} near its gaps, so they stay.")
