"""A Rerun recording of the whole take, for browsing. Only a file is written: no viewer or server is started."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from rigrec.errors import require
from rigrec.export import rows
from rigrec.export.formats import Context, Format
from rigrec.export.part import Label, Part
from rigrec.export.privacy import is_depth
from rigrec.export.task import Task, digest
from rigrec.export.workers import checkpoint
from rigrec.reader.stream import Stream
from rigrec.reader.values import map_prefetched

_TIMELINE = "take"
_FLUSH_EVERY_FRAMES = 30  # or the writer's queue could outgrow memory
_JPEG_QUALITY = 85


def plan(part: Part, context: Context) -> list[Task]:
    return [Task([f"{context.stem}.rrd"], write, (part, part.names, part.labels, part.notes))]


def write(
    paths: Sequence[Path], part: Part, names: Sequence[str], labels: Sequence[Label], notes: Sequence[tuple[float, str]]
) -> None:
    os.environ.pop("RERUN", None)  # "off" would silently leave the file empty
    rerun = require("rerun", "rerun")
    recording = rerun.RecordingStream("rigrec", recording_id=digest(part.stem, part.revision), send_properties=False)
    recording.save(paths[0])
    try:
        recording.send_recording_name(part.stem)
        texts = [("notes", time_s, text) for time_s, text in notes]
        for label in labels:
            path = f"labels/{label.track}/level_{label.level}"
            texts += [(path, label.start, f"{label.label} begins"), (path, label.stop, f"{label.label} ends")]
        for stream in (part.session[name] for name in names):
            texts += [("gaps", gap.start, f"{stream.name}: {part.cause(gap)}") for gap in part.gaps(stream)]
            send = _signal if stream.kind in ("signal", "events", "audio") else _one_by_one
            send(rerun, recording, part, stream)
        for path, time_s, text in texts:
            recording.set_time(_TIMELINE, duration=time_s)
            recording.log(path.split("/"), rerun.TextLog(text))
        recording.flush()
    finally:
        recording.disconnect()


def _signal(rerun: Any, recording: Any, part: Part, stream: Stream) -> None:
    paths = [rerun.new_entity_path([*stream.name.split("/"), name]) for name in rows.column_names(stream)]
    for times_s, values in rows.blocks(part, stream):
        times = rerun.TimeColumn(_TIMELINE, duration=np.rint(times_s * 1e9).astype("timedelta64[ns]"))
        for path, column in zip(paths, values.T, strict=True):
            recording.send_columns(path, [times], rerun.Scalars.columns(scalars=column.astype(float)))
        recording.flush()


def _one_by_one(rerun: Any, recording: Any, part: Part, stream: Stream) -> None:
    for window in part.windows(stream):
        if stream.kind == "image":  # each decodes on its own
            times_s = stream.times(*window)
            samples = map_prefetched(lambda at_s: next(part.pictures(stream, [at_s], as_sent=True)), times_s.tolist())
        elif stream.kind == "video":
            times_s = stream.times(*window)
            samples = part.pictures(stream, times_s.tolist())
        else:
            times_s, samples = stream.read(*window)
        for number, (time_s, sample) in enumerate(zip(times_s.tolist(), samples, strict=True)):
            recording.set_time(_TIMELINE, duration=time_s)
            recording.log(stream.name.split("/"), _archetype(rerun, stream, sample))
            if number % _FLUSH_EVERY_FRAMES == 0:
                checkpoint()
                recording.flush()


def _archetype(rerun: Any, stream: Stream, sample: Any) -> Any:
    if stream.kind == "text":
        return rerun.TextLog(sample)
    if stream.kind == "points":
        return rerun.Points3D(sample[:, :3]) if sample.shape[1] >= 3 else rerun.Tensor(sample)
    if stream.kind == "cube":
        return rerun.Tensor(np.abs(sample) if sample.dtype.kind == "c" else sample)
    if not isinstance(sample, bytes) and sample.dtype == np.uint8 and sample.shape[2:] == (3,):
        sample = bytes(imagecodecs.jpeg8_encode(sample, level=_JPEG_QUALITY))
    if isinstance(sample, bytes):
        return rerun.EncodedImage(contents=sample, media_type="image/jpeg")
    if is_depth(stream.info):
        metres = stream.info.scale[0] * {"m": 1}.get(stream.units[0], 1e-3)  # type: ignore[index]
        return rerun.DepthImage(sample, meter=1 / metres)
    return rerun.Image(sample)


FORMAT = Format(plan, suffix=".rrd", libraries={"rerun": "rerun"})
