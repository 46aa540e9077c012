"""Writes refill files. Each appears whole or not at all."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

import numpy as np

from rigrec.model.batch import Batch
from rigrec.model.stream import StreamInfo
from rigrec.reader.patches import patch_info
from rigrec.reader.session import Session
from rigrec.refill.patch import Patch, timed
from rigrec.storage import layout
from rigrec.storage.mcap_writer import McapWriter


@contextmanager
def new_part(session: Session, device: str, *, is_media: bool = False) -> Iterator[McapWriter]:
    host = session.devices[device]["host"]
    origin = next(f.contents.origin for f in session.folder.signals if f.host == host and f.contents.origin)
    draft = session.path / host / f".refill-{device}.part"
    draft.unlink(missing_ok=True)
    writer = McapWriter(draft, {key: origin[key] for key in ("take", "host", "boot")}, session.started_ns)
    try:
        with writer.file:
            yield writer
            writer.finish()
            os.fsync(writer.file.fileno())
        draft.rename(layout.next_part(draft.parent, layout.refill_series(device, is_media=is_media)))
    finally:
        draft.unlink(missing_ok=True)
    layout.sync_folder(draft.parent)


def store(session: Session, device: str, found: Iterable[tuple[str, Patch]], *, is_media: bool = False) -> None:
    """`found` names each patch's stream. If there is none, no file is made."""
    patches = iter(found)
    if first := next(patches, None):
        with new_part(session, device, is_media=is_media) as writer:
            for run, (name, patch) in enumerate(chain([first], patches), time.time_ns()):
                _add(writer, name, session[name].info, run, patch)


def _add(writer: McapWriter, name: str, info: StreamInfo, run: int, patch: Patch) -> None:
    zero_s, first, described = patch.anchors[0].log_s, 0, patch_info(info)
    anchors = [[anchor.run, anchor.index, round((anchor.log_s - zero_s) * 1e9)] for anchor in patch.anchors]
    record = {"kind": "patch", "at_ns": 0, "stream": name, "run": run, "anchors": anchors}
    writer.add_record({**record, "resolution_s": 1 / info.clock.tick_hz if info.clock else 0, **patch.details})
    for piece in patch.pieces:
        batch = Batch(
            name.partition("~")[0],
            run,
            first,
            int(piece.counts.sum()),
            counts=piece.counts.astype("<u4").tobytes(),
            arrived_ns=(timed(patch.anchors, piece.log_s) * 1e9).astype("<i8").tobytes(),
            ticks=np.rint((piece.log_s - zero_s) * 1e9).astype("<i8").tobytes(),
            keyframe=piece.keyframe,
            codec=info.encoding,
            data=piece.data,
        )
        writer.add_batch(described, batch)
        writer.flush(compress=not info.is_picture)
        first += batch.samples
