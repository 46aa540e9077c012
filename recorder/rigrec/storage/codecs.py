"""How one picture is stored. Each is coded on its own, so damage costs one frame."""

import time
from collections.abc import Callable
from typing import Any

import imagecodecs
import numpy as np
import zstandard
from numpy.typing import NDArray

from rigrec.model.batch import UNCOMPRESSED
from rigrec.model.stream import StreamInfo

Image = NDArray[Any]

# Trying the other codec costs little beside zstd, and up to three frames' time beside JPEG XL.
_RESELECT_AFTER_FRAMES = {"zstd": 150, "jxl": 600}
_MIN_JPEGXL_PIXELS = 128 * 128


class ImageEncoder:
    """Lossless JPEG XL, or zstd where that suits the stream's own frames, as with stereo depth and masks."""

    def __init__(self, info: StreamInfo, jpeg_quality: int | None = None) -> None:
        self.last_cpu_ns = 0
        """The CPU time that the selected codec took for the last frame."""
        self._info = info
        is_colour = info.encoding == "yuyv" or (tuple(info.shape[2:]) == (3,) and info.dtype == "uint8")
        self._jpeg_quality = jpeg_quality if is_colour else None
        # Level 3 takes three times as long as JPEG XL, which only stereo depth's few distinct values repay.
        self._zstd = zstandard.ZstdCompressor(level=3 if info.quantities[0] == "depth" else 1)
        self._codec = "zstd"
        self._frames_until_reselection = 0
        self._may_be_jpegxl = (
            info.dtype in ("uint8", "uint16")
            and (info.encoding == "yuyv" or tuple(info.shape[2:]) in ((), (3,)))
            and info.shape[0] * info.shape[1] >= _MIN_JPEGXL_PIXELS
        )

    def encode(self, image: Image, *, reselect_codec: bool = False) -> tuple[str, bytes]:
        """With `reselect_codec`, both codecs are tried on this frame, and again on the next."""
        if self._jpeg_quality:
            data, self.last_cpu_ns = _run_timed(self._jpeg, image)
            return "jpeg", data
        codecs = {"jxl": self._jpegxl, "zstd": self._compress_zstd}
        if self._may_be_jpegxl and (reselect_codec or self._frames_until_reselection <= 0):
            results = {codec: _run_timed(compress, image) for codec, compress in codecs.items()}
            # On a frame that shrinks to almost nothing either way, zstd is ten times quicker.
            slack_bytes = image.nbytes // 200
            self._codec = "zstd" if len(results["zstd"][0]) < len(results["jxl"][0]) + slack_bytes else "jxl"
            data, self.last_cpu_ns = results[self._codec]
            self._frames_until_reselection = 0 if reselect_codec else _RESELECT_AFTER_FRAMES[self._codec]
        else:
            data, self.last_cpu_ns = _run_timed(codecs[self._codec], image)
        self._frames_until_reselection -= 1
        return self._codec, data

    def _compress_zstd(self, image: Image) -> bytes:
        return self._zstd.compress(image.data)

    def _jpegxl(self, image: Image) -> bytes:
        if self._info.encoding == "yuyv":
            image = _planes_of(image)
        return bytes(imagecodecs.jpegxl_encode(image, lossless=True, effort=1, numthreads=1))

    def _jpeg(self, image: Image) -> bytes:
        if self._info.encoding != "yuyv":
            return bytes(imagecodecs.jpeg8_encode(image, level=self._jpeg_quality))
        # The samples go in as they are, in video range, and come out as YUYV again.
        return bytes(
            imagecodecs.jpeg8_encode(
                _yuv_of(image), level=self._jpeg_quality, colorspace="YCbCr", outcolorspace="YCbCr"
            )
        )


def _run_timed(compress: Callable[[Image], bytes], image: Image) -> tuple[bytes, int]:
    start_ns = time.thread_time_ns()
    data = compress(image)
    return data, time.thread_time_ns() - start_ns


def decode_image(codec: str, data: bytes, info: StreamInfo) -> Image:
    """The pixels as the driver pushed them; for a camera's JPEG, as they decode."""
    if codec == UNCOMPRESSED:
        return np.frombuffer(bytearray(data), info.dtype).reshape(info.shape)
    if codec == "zstd":
        return np.frombuffer(bytearray(zstandard.decompress(data)), info.dtype).reshape(info.shape)
    if info.encoding != "yuyv":
        decoded: Image = imagecodecs.jpegxl_decode(data) if codec == "jxl" else imagecodecs.jpeg_decode(data)
        return decoded
    image = np.empty(info.shape, np.uint8)
    if codec == "jxl":
        width = info.shape[1]
        planes = np.hsplit(imagecodecs.jpegxl_decode(data), [width, width * 3 // 2])
    else:
        yuv = imagecodecs.jpeg8_decode(data, outcolorspace="YCbCr")
        planes = [yuv[:, :, 0], yuv[:, 0::2, 1], yuv[:, 1::2, 2]]
    image[:, :, 0], image[:, 0::2, 1], image[:, 1::2, 1] = planes
    return image


def yuyv_to_rgb(image: Image) -> Image:
    """BT.601 in video range, as UVC cameras send it."""
    matrix = np.array([[1.164, 1.164, 1.164], [0, -0.392, 2.017], [1.596, -0.813, 0]], np.float32)
    rgb = (_yuv_of(image) - np.array([16, 128, 128], np.float32)) @ matrix
    converted: Image = np.clip(rgb + 0.5, 0, 255).astype(np.uint8)
    return converted


def _planes_of(image: Image) -> Image:
    """Y, U and V side by side. Narrowing whole words is three times quicker than picking out bytes."""
    height, width = image.shape[:2]
    pixels = np.ascontiguousarray(image).view("<u2")[:, :, 0]
    chroma = (pixels >> 8).astype(np.uint8).view("<u2")
    planes = np.empty((height, 2 * width), np.uint8)
    planes[:, :width], planes[:, width : width * 3 // 2], planes[:, width * 3 // 2 :] = pixels, chroma, chroma >> 8
    return planes


def _yuv_of(image: Image) -> Image:
    yuv = np.empty((*image.shape[:2], 3), np.uint8)
    yuv[:, :, 0] = image[:, :, 0]
    yuv[:, 0::2, 1] = yuv[:, 1::2, 1] = image[:, 0::2, 1]
    yuv[:, 0::2, 2] = yuv[:, 1::2, 2] = image[:, 1::2, 1]
    return yuv
