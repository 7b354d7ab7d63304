"""What phones, adb and the makers' runners print. The samples are ours, in their formats."""

import json
import subprocess
import sys
from unittest.mock import Mock

import pytest
from standins import CONDITIONS

import lutnas
from lutnas.devices import adb
from lutnas.devices.adb import advice
from lutnas.devices.adb_direct import Usb, explain
from lutnas.devices.base import Health, LostError
from lutnas.devices.phone import Phone, Survey, names_model, pick, read_health, short_name
from lutnas.devices.remote import read_clusters
from lutnas.profiler.remote import runners, torch_runners

JOB = runners.Job("program", "model", (1, 3, 8, 8), warmup=1, calls=2, conditions=CONDITIONS)
READERS = [
    torch_runners.SpeedBenchmarkTorch.read_ms,
    torch_runners.ExecutorRunner.read_ms,
]


def layout(parts, khz=()):
    cpuinfo = "".join(
        f"processor\t: {n}\nBogoMIPS\t: 38.40\nCPU part\t: {part}\n\n"
        for n, part in enumerate(parts)
    )
    clocks = [
        f"/sys/devices/system/cpu/cpu{n}/cpufreq/cpuinfo_max_freq:{f}" for n, f in enumerate(khz)
    ]
    return read_clusters(cpuinfo, "\n".join(clocks))


S23 = layout(
    ["0xd46"] * 3 + ["0xd4d"] * 2 + ["0xd47"] * 2 + ["0xd4e"],
    [2016000] * 3 + [2803200] * 4 + [3360000],
)


@pytest.mark.parametrize(
    ("model", "alias"),
    [
        ("SM_S911B", "s23"),
        ("SM-S918B", "s23-ultra"),
        ("SM-S901U1", "s22"),
        ("SM-N981B", "note20"),
        ("SM-A127F", "a12"),
        ("Pixel 8/Pro", "pixel-8-pro"),
    ],
)
def test_names(model, alias):
    assert short_name(model) == alias
    assert names_model(alias, model)
    assert names_model(model.lower().replace("_", "-"), model)
    assert names_model("s23", model) == (alias == "s23")


def test_clusters():
    def cores(clusters):
        return [cluster.cores for cluster in clusters]

    assert cores(S23) == [(0, 1, 2), (5, 6), (3, 4), (7,)]
    assert cores(layout(["0xd03"] * 4, [2301000] * 2 + [1800000] * 2)) == [(2, 3), (0, 1)]
    assert cores(layout(["0xd0d", "0xd0d", "0x805"])) == [(2,), (0, 1)]
    assert cores(layout(["0xd09", "0xd03"], [2000000] * 2)) == [(1,), (0,)]
    assert layout([]) == []


def test_choosing_cores():
    phone = Phone("s23", "unit", None, "Android 13", 1, None, S23, "", "SM-S911B", "SM8550")
    assert phone.core_numbers(phone.choose_cores(None, threads=1)) == [7]
    assert [phone.core_numbers(c) for c in ("little", "mid", "2,7")] == [
        [0, 1, 2],
        [3, 4],
        [2, 7],
    ]
    with pytest.raises(lutnas.InputError, match="4 threads would share"):
        phone.choose_cores("big", threads=4)
    with pytest.raises(lutnas.InputError, match="no cores '8; reboot'"):
        phone.choose_cores("8; reboot", threads=1)


def test_health_ignores_cached_and_empty_sensors_and_battery_history():
    def sensor(value, kind=0):
        return f"\tTemperature{{mValue={value}, mType={kind}, mName=AP, mStatus=0}}\n"

    thermal = (
        f"Thermal Status: 1\nCached temperatures:\n{sensor(61.0)}Current temperatures from HAL:\n"
        f"{sensor('NaN')}{sensor(39.5)}{sensor(0.0)}{sensor(84.0, 8)}"
        f"Current cooling devices from HAL:\n{sensor(99)}"
    )
    battery = "01-02 Sending: level:50, temperature:450\n  level: 12\n  temperature: 331\n"
    assert read_health(thermal, battery) == Health(1, 39.5, 33.1, 12)
    assert read_health("HAL Ready: false", "Can't find service") == Health(None, None, None, None)


def test_adb_states_each_get_their_own_advice():
    states = adb.parse_devices(
        "* daemon started successfully\nList of devices attached\n"
        "A1   device usb:1-1 model:SM_S911B\nB2   unauthorized usb:1-2\nhost:5000\toffline\r\n"
        "C3\tno permissions (missing udev rules?); see [link]\nD4 recovery\n"
        "adb-R5 (2)._adb-tls-connect._tcp device product:x\n\n"
    )
    assert states.pop("adb-R5 (2)._adb-tls-connect._tcp") == "device"
    assert states.pop("A1") == "device"
    found = Survey({}, {serial: advice(state) for serial, state in states.items()})
    for serial, words in {"B2": "accept the prompt", "host:5000": "offline", "C3": "udev"}.items():
        with pytest.raises(lutnas.RunError, match=words):
            pick(serial, found)
    with pytest.raises(lutnas.RunError, match="no list"):
        adb.parse_devices("adb: something else")


@pytest.mark.parametrize(("system", "words"), [("linux", "udev"), ("darwin", "Android Studio")])
def test_usb_errors_get_their_advice(monkeypatch, system, words):
    monkeypatch.setattr(sys, "platform", system)
    assert "adb kill-server" in explain(type("USBErrorBusy", (Exception,), {})())
    assert words in explain(type("USBErrorAccess", (Exception,), {})())


@pytest.mark.parametrize(("size", "writes"), [(24, [24]), (1024, [1024, 0]), (513, [513])])
def test_a_usb_write_that_fills_its_last_packet_is_ended(size, writes):
    standin = Mock()
    standin._setting.iterEndpoints.return_value = [
        Mock(getAddress=lambda a=address: a, getMaxPacketSize=lambda: 512) for address in (0x81, 1)
    ]
    Usb(standin).bulk_write(bytes(size), 1)
    assert [len(call.args[0]) for call in standin.bulk_write.call_args_list] == writes


@pytest.mark.parametrize(
    ("state", "is_overdue", "resets"),
    [("offline", False, False), ("authorizing", True, False), ("offline", True, True)],
)
def test_a_handshake_is_not_reset(monkeypatch, state, is_overdue, resets):
    listing = subprocess.CompletedProcess([], 0, f"List of devices attached\nA1 {state}\n")
    monkeypatch.setattr(adb, "_adb", called := Mock(return_value=listing))
    adb.ServerLink("A1").reconnect(is_overdue)
    assert any("reconnect" in call.args for call in called.call_args_list) == resets


def test_adb_is_not_touched_when_forbidden(cli, monkeypatch):
    monkeypatch.setattr("lutnas.devices.phone._sightings", pytest.fail)
    assert cli("devices").status == 0
    assert "LUTNAS_NO_ADB" in cli("profile", "--device", "s23").err


def observer(value):
    fields = {"type": "NET", "unit": "us", "metric": "latency", "value": str(value)}
    return f"PyTorchObserver {json.dumps(fields)}\n"


@pytest.mark.parametrize(
    ("reader", "text", "ms"),
    [
        (
            0,
            f"Main runs.\n{observer(1500)}{observer('1.2e+06')}Microseconds per iter: 9",
            [1.5, 1200],
        ),
        (1, "".join(f"I x: Iteration {i} of 3: {i}.5 ms\n" for i in (1, 2, 3)) * 2, [2.5, 3.5]),
        (1, "I x] Model executed successfully 3 time(s) in 6.000000 ms.", [2]),
    ],
)
def test_runner_output(reader, text, ms):
    assert READERS[reader](text, JOB) == pytest.approx(ms)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "text",
    [
        observer(1500),
        observer(0) * 2,
        observer("1e999") * 2,
        "Iteration 1 of 3: 1.0 ms",
        "Model executed successfully 1 time(s) in 6.0 ms.",
    ],
)
def test_incomplete_output_is_never_a_time(reader, text):
    with pytest.raises(LostError):
        reader(text, JOB)


def test_a_printed_tensor():
    text = "0.01 *\n -1.5000  2.0000\n[ CPUFloatType{1,2} ]\nStarting benchmark.\n7"
    assert torch_runners.read_printed_tensor(text) == pytest.approx([-0.015, 0.02])
