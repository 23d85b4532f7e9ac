"""What `dml distil` and a job decide about devices that are only described here."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dml.distiller.allocation import BATCH_SIZE, Constraints, ImageCounts, allocate, batch_factor
from dml.distiller.costs import Devices, costs_of
from dml.distiller.precision import StepTiming
from dml.distiller.timing import NetTiming, TeacherTiming, Timed
from dml.export.limits import Limits
from dml.system import gpus, hardware
from dml.teachers.sources.base import Description

ON_CORES = [NetTiming(tracing=1, forward=2e-3)]


def costs(devices):
    teacher = Description("teacher", 2 * 10**7, [], None, latency_ms=50)
    timed = Timed(
        gpus=devices.gpus,
        nets=ON_CORES,
        teachers=[TeacherTiming({140: 5e-4 if devices.gpus else 2e-2}, True, teacher)],
        reading=1e-4,
        steps=[StepTiming(compiling=40, image=1e-4)] * bool(devices.gpus),
    )
    limits = Limits.parse({"max_size": "1MB"})
    return costs_of(timed, ON_CORES, devices, [(160, True)], [128, 160], 1000, limits)


def test_a_cpu_head_plans_for_its_workers_gpus_and_leaves_time_to_compile():
    head, cluster = costs(Devices(1, 0)), costs(Devices(2, 2, True, False))
    limits, counts = Constraints(900, 1, 128, 30_000), ImageCounts(1000, 0, 1000, 200_000)
    alone, shared = (allocate(each, limits, counts) for each in (head, cluster))
    assert shared.unlabelled > 10 * alone.unlabelled
    assert shared.student_images > 10 * alone.student_images
    assert shared.baseline_seconds - cluster.stage > 100 * BATCH_SIZE * cluster.training[160]
    assert cluster.stage > 2 * 40 and cluster.delivery == head.delivery
    assert cluster.backbones[0][140] == 5e-4 / 4


@given(st.integers(1, 16), st.integers(100, 3000))
def test_a_baseline_has_a_hundred_steps_of_the_larger_batch(workers, seconds):
    cluster = costs(Devices(workers, 1, True, False))
    counts, limits = ImageCounts(5000, 0, 1000, 0), Constraints(seconds, 1, 128, 30_000, workers)
    plan = allocate(cluster, limits, counts)
    batch = BATCH_SIZE * batch_factor(workers, plan.student_images)
    steps = (plan.baseline_seconds - cluster.stage) / cluster.training[plan.side] / batch
    assert not plan.baseline_seconds or steps >= 100


def test_workers_on_one_machine_gain_no_cores():
    assert costs(Devices(2, 0, True)).training == costs(Devices(1, 0)).training
    assert costs(Devices(2, 0, True, False)).training[160] < costs(Devices(1, 0)).training[160]


@given(st.integers(1, 64), st.floats(1e3, 1e8))
def test_a_batch_grows_with_the_devices_and_leaves_enough_steps(devices, images):
    factor = batch_factor(devices, images)
    assert 1 <= factor <= devices and (factor == 1 or images / factor / BATCH_SIZE >= 1000)
    assert batch_factor(devices, 1e9) == devices


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_a_containers_quota_limits_the_cores(files, expected, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(hardware, "CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(64))
    assert hardware.cores() == (expected or 64)


@pytest.mark.parametrize(
    ("capability", "cudnn", "is_dropped"),
    [
        ((7, 0), "9.29.0", True),
        ((6, 0), "9.11.0", True),
        ((7, 5), "9.29.0", False),
        ((7, 0), "9.3.0", False),
    ],
)
def test_a_card_that_cudnn_has_dropped_is_named(capability, cudnn, is_dropped):
    problem = gpus.card_problem({"compute_capability": capability, "device_name": "Tesla"}, cudnn)
    assert ("cannot run the Tesla" in (problem or "")) == is_dropped


def test_a_job_that_was_given_a_gpu_stops_without_it(shapes, monkeypatch):
    from tests.helpers import LINEAR, refusal

    assert gpus.given_by_ray({"CUDA_VISIBLE_DEVICES": "0"}, has_driver=True) == 0
    monkeypatch.setenv(gpus.RAY_JOB_VARIABLE, "{}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    command = ("train", "--nets", LINEAR, "--data", shapes, "--tracking-uri", "none")
    assert "TensorFlow sees 0 GPUs here, not 1" in refusal(*command)


def test_on_windows_the_command_asks_for_wsl(monkeypatch, capsys):
    from dml.__main__ import main

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="2"):
        patch.setattr("sys.platform", "win32")
        main()
    assert "wsl --install" in capsys.readouterr().err
