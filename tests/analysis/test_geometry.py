import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from analysis.takes import described, write_take
from drivers.cameras import camera_python
from harness import shared

import rigrec
from rigrec.analysis.depth import DepthCamera
from rigrec.analysis.frames import matched_frames
from rigrec.analysis.lens import Lens
from rigrec.analysis.pose import matrix_of, moved
from rigrec.errors import InputError
from rigrec_drivers.realsense.calibration import intrinsics_meta, stream_meta

PINHOLE = {"width": 8, "height": 6, "fx": 10, "fy": 10, "cx": 3.5, "cy": 2.5, "model": "none", "coeffs": []}


def pictures(name, times_s, frames, rate_hz=30, **fields):
    fields |= {"kind": "image", "quantities": name, "shape": frames[0].shape, "dtype": frames[0].dtype.name}
    return described(name, rate_hz, **fields), times_s, frames


def stored(folder, depth, metas, events=(), serial="A1"):
    """A camera, and its frame as it comes back from a take."""
    size = metas["color"]["intrinsics"]
    frames = {"depth": depth, "color": np.zeros((size["height"], size["width"]), np.uint8)}
    streams = [pictures(name, [0.1], [frame], meta=metas[name], serial=serial) for name, frame in frames.items()]
    streams.append((described("temperature_c", 10), [0.1], [[35]]))  # health streams carry no serial number
    camera = DepthCamera(rigrec.open(write_take(folder, 0.2, {"cam": streams}, events=events)), "cam")
    return camera, camera.depth.read()[1][0]


def test_agrees_with_the_kinect_sdk_on_a_real_frame(tmp_path):
    script, recording = (
        Path(__file__).with_name("kinect_reference.py"),
        shared("data/frames/kinect_pyk4a/recording.mkv"),
    )
    subprocess.run([camera_python(), script, recording, tmp_path / "sdk.npz"], check=True, timeout=100)
    with np.load(tmp_path / "sdk.npz") as file:
        sdk = dict(file)
    camera, frame = stored(tmp_path / "take", sdk["depth"], json.loads(str(sdk["metas"])))
    (y, x), points_mm = sdk["rows"][:, :2].astype(int).T, sdk["rows"][:, 2:5]
    assert np.array_equal(~np.isnan(camera.points(frame)[..., 0]), frame > 0)
    assert np.abs(camera.points(frame)[y, x] * 1e3 - points_mm).max() < 0.05

    in_view = sdk["rows"][((sdk["rows"][:, 5:7] > 0) & (sdk["rows"][:, 5:7] < [1279, 719])).all(axis=1)]
    (x, y), z_mm = np.rint(in_view[:, 5:7]).astype(int).T, in_view[:, 7]
    ratios = camera.registered(frame)[y, x] * 1e3 / z_mm
    assert len(ratios) > 3000 and (ratios < 1.00001).all()  # each point is there, or hidden by a nearer one
    assert np.mean(ratios > 0.99) > 0.97


def test_agrees_with_the_realsense_sdk_on_a_real_frame(tmp_path):
    rs = pytest.importorskip("pyrealsense2")
    config, pipeline = rs.config(), rs.pipeline(rs.context('{"dds": {"enabled": false}}'))
    config.enable_device_from_file(str(shared("data/frames/realsense_sdk_bag/single_depth_color_640x480.bag")))
    pipeline.start(config)
    try:
        frames = pipeline.wait_for_frames(60_000)
        depth, color = frames.get_depth_frame(), frames.get_color_frame()
        scale_m = pipeline.get_active_profile().get_device().first_depth_sensor().get_depth_scale()
        metas = {
            "depth": stream_meta(depth.profile, depth.profile, scale_m),
            "color": stream_meta(color.profile, depth.profile),
        }
        points_m = np.array(rs.pointcloud().calculate(depth).get_vertices(3))
        aligned_m = np.array(rs.align(rs.stream.color).process(frames).get_depth_frame().get_data()) * scale_m
        camera, frame = stored(tmp_path, np.array(depth.get_data()), metas)
        assert camera.metres(frame)[240, 320] == pytest.approx(depth.get_distance(320, 240))
    finally:
        pipeline.stop()
    assert np.abs(np.nan_to_num(camera.points(frame)) - points_m).max() < 1e-6

    # The SDK keeps each distance along the depth camera's axis, and lets a near pixel spread one pixel further.
    in_colour_m = Lens.of(metas["color"]["intrinsics"]).every_ray() * camera.registered(frame)[..., None]
    ours_m = moved(in_colour_m, matrix_of(metas["color"]["to_depth"]))[..., 2]
    misses_m = (ours_m - aligned_m)[(ours_m > 0) & (aligned_m > 0)]
    assert np.mean((ours_m > 0) == (aligned_m > 0)) > 0.99
    assert np.median(np.abs(misses_m)) < 1e-4 and np.percentile(misses_m, 99) < 0.02
    assert np.mean(misses_m < -0.001) < 0.01


@pytest.mark.parametrize("model", ["none", "brown_conrady", "inverse_brown_conrady", "modified_brown_conrady"])
def test_each_realsense_lens_model_projects_as_the_sdk_does(model):
    rs = pytest.importorskip("pyrealsense2")
    sdk = rs.intrinsics()
    sdk.width, sdk.height, sdk.fx, sdk.fy, sdk.ppx, sdk.ppy = 1280, 720, 905, 907, 645, 362
    sdk.model, sdk.coeffs = getattr(rs.distortion, model), [0.16, -0.5, 0.004, -0.003, 0.44]
    lens = Lens.of(intrinsics_meta(sdk))
    points = np.random.default_rng(0).uniform([-0.7, -0.4, 1], [0.7, 0.4, 2], (200, 3))
    pixels = np.array([rs.rs2_project_point_to_pixel(sdk, point) for point in points.tolist()])
    assert lens.project(points) == pytest.approx(pixels, abs=1e-3)
    assert lens.rays(pixels) == pytest.approx(points / points[:, 2:], abs=1e-5)


def test_what_lies_outside_the_view_does_not_fold_back_into_it():
    lens = Lens.of(PINHOLE | {"model": "opencv", "coeffs": [-0.3]})
    assert np.isnan(lens.project(np.array([[1.8, 0, 1], [0, 0, -1]]))).all()
    with pytest.raises(InputError, match="'ftheta' lens"):
        Lens.of(PINHOLE | {"model": "ftheta"})


def test_the_nearest_surface_hides_the_rest_and_points_reach_the_room(tmp_path):
    beside = {"rotation": np.eye(3).ravel().tolist(), "translation_m": [0.2, 0, 0]}
    metas = {
        "depth": {"intrinsics": PINHOLE, "depth_scale_m": 0.00025},
        "color": {"intrinsics": PINHOLE, "to_depth": beside},
    }
    depth = np.tile(np.array([8000, 8000, 8000, 8000, 4000, 8000, 8000, 0], np.uint16), (6, 1))
    profile = """[calibration]
        made = 2026-05-01T10:00:00Z
        origin = "other"
        square_mm = 55
        [calibration.cameras.cam]
        stream = "cam/color"
        serial = "A1"
        rotation = [0, 0, 1, 0, 1, 0, -1, 0, 0]
        translation_m = [5, 0, 0]
        reprojection_px = 0.1
        error_m = 0.001
        error_deg = 0.1
        intrinsics = {}"""
    events = [("file", 0, {"role": "room", "text": profile})]
    camera, frame = stored(tmp_path / "a", depth, metas, events)
    np.testing.assert_allclose(camera.registered(frame)[2], [2, 2, 1, np.nan, 2, 2, np.nan, np.nan], rtol=1e-6)
    assert camera.points(frame, in_room=True)[2, 4] == pytest.approx([6, -0.05, -0.05])
    with pytest.raises(InputError, match="one frame at a time"):
        camera.registered(frame[None])
    np.testing.assert_array_equal(camera.metres(np.median([frame, frame], axis=0)), camera.metres(frame))
    with pytest.raises(InputError, match="another camera of that name"):
        stored(tmp_path / "b", depth, metas, events, serial="B2")[0].points(frame, in_room=True)
    with pytest.raises(InputError, match="gave no depth_scale_m"):
        stored(tmp_path / "c", depth, metas | {"depth": {}})[0].metres(frame)


def test_frames_are_matched_by_time_and_a_lost_one_is_not_replaced(tmp_path):
    def numbered(numbers, rate_hz, phase_s):
        frames = [np.full((2, 2), number, np.uint8) for number in numbers]
        return [pictures("ir", np.array(numbers) / rate_hz + phase_s, frames, rate_hz)]

    fast = [number for number in range(60) if number != 20]
    streams = {
        "slow": numbered(range(30), 15, 0.01),
        "fast": numbered(fast, 30, 0.014),
        "late": numbered(range(30), 15, 0.002),
    }
    take = rigrec.open(write_take(tmp_path, 2, streams))
    sets = list(matched_frames(take, ["slow/ir", "fast/ir", "late/ir"], 0.5, 1.0))
    numbers = [[int(frame[0, 0]) for frame in found.frames.values()] for found in sets]
    assert numbers == [[n, n] if n == 10 else [n, 2 * n, n] for n in range(8, 15)]
    assert sets[0].offsets_s == pytest.approx({"slow/ir": 0, "fast/ir": 0.004, "late/ir": -0.008}, abs=1e-5)
    assert sets[0].skew_s == pytest.approx(0.012, abs=1e-5)
    repeated = [int(found.frames["slow/ir"][0, 0]) for found in matched_frames(take, ["fast/ir", "slow/ir"], 0, 0.2)]
    assert repeated == [0, 1, 1, 2, 2, 3]
    assert all(len(found.frames) == 1 for found in matched_frames(take, ["slow/ir", "late/ir"], max_offset_s=0.005))
