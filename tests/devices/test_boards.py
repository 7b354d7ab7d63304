"""Addresses, and what Linux says of heat. The rig's tests have a real sshd."""

import pytest

import lutnas
from lutnas.devices.board import read_zones
from lutnas.devices.ssh import Address


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("ssh://pi@shed.local:2222", "-l pi -p 2222 -- shed.local"),
        ("ssh://shed", "-- shed"),
        ("ssh://ann@corp@[fe80::1%eth0]", "-l ann@corp -- fe80::1%eth0"),
    ],
)
def test_an_address_round_trips(text, arguments):
    assert str(Address.parse(text)) == text
    assert Address.parse(text).arguments == arguments.split()


@pytest.mark.parametrize("rest", ["-oX=y", "-l@a", "pi@-a", "a b", "$(a)", "a:0", "u:secret@a", ""])
def test_no_part_is_an_option_or_a_command(rest):
    with pytest.raises(lutnas.InputError, match="ssh://USER@HOST") as refusal:
        Address.parse(f"ssh://{rest}")
    assert "secret" not in str(refusal.value)


def zone(number, **files):
    return "".join(f"/sys/class/thermal/thermal_zone{number}/{k}:{v}\n" for k, v in files.items())


ORIN = {
    "type": "cpu-thermal",
    "trip_point_0_type": "passive",
    "trip_point_0_temp": 99000,
    "trip_point_2_type": "passive",
    "trip_point_2_temp": 70000,
    "cdev0_trip_point": 2,
    "cdev0/type": "hot-surface-alert",
    "cdev1_trip_point": 0,
    "cdev1/type": "cpufreq-cpu0",
}


@pytest.mark.parametrize(
    ("listing", "status", "degrees"),
    [
        (zone(0, type="cpu-thermal", temp=81000), 2, 81),
        (zone(0, type="x", temp=81000, trip_point_0_type="active", trip_point_0_temp=50000), 0, 81),
        (zone(0, temp=71000, **ORIN), 0, 71),
        (zone(0, temp=99500, **ORIN), 2, 99.5),
        (zone(0, type="PMIC-Die", temp=100000) + zone(1, type="CPU-therm", temp=41500), 0, 41.5),
        (zone(0, type="x", temp=-273000), None, None),
    ],
)
def test_heat(listing, status, degrees):
    assert read_zones(listing)[:2] == (status, degrees)
