"""Phones through the adb-shell library, over USB or TCP, where adb is not installed."""

import io
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from adb_shell import constants, exceptions
from adb_shell.adb_device import AdbDevice
from adb_shell.adb_message import AdbMessage
from adb_shell.auth.keygen import keygen
from adb_shell.auth.sign_pythonrsa import PythonRSASigner
from adb_shell.transport.base_transport import BaseTransport

from lutnas._util import home
from lutnas.devices.adb import Sighting, advice
from lutnas.devices.base import LostError
from lutnas.devices.link import Channel, Link
from lutnas.errors import RunError

_TIMEOUT_S = 15
_CHUNK = 4096  # every adbd accepts this many bytes in one packet
_INCOMING = 0x80  # the direction bit in a USB endpoint's address
_LINK_ERRORS: tuple[Any, ...] = (
    OSError,
    *(e for e in vars(exceptions).values() if isinstance(e, type) and issubclass(e, Exception)),
)
_links: dict[str, "DirectLink"] = {}  # a USB interface can be claimed only once


class _Tcp(BaseTransport):  # type: ignore[misc]
    """A TCP transport that replaces the library's.

    The library's ignores short writes, which loses data, and spins at the end of input.
    """

    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        self._address = (host, int(port))
        self._socket = socket.socket()  # a closed placeholder until `connect`
        self._socket.close()

    def connect(self, transport_timeout_s: float) -> None:
        self._socket = socket.create_connection(self._address, transport_timeout_s)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def bulk_read(self, numbytes: int, transport_timeout_s: float) -> bytes:
        self._socket.settimeout(transport_timeout_s)
        data = self._socket.recv(numbytes)
        if not data:
            raise ConnectionResetError("the phone closed the connection")
        return data

    def bulk_write(self, data: bytes, transport_timeout_s: float) -> int:
        self._socket.settimeout(transport_timeout_s)
        self._socket.sendall(data)
        return len(data)

    def close(self) -> None:
        self._socket.close()


class Usb(BaseTransport):  # type: ignore[misc]
    """The library's USB transport, plus an empty packet after a write that fills its last packet.

    Without the empty packet the phone waits for more, as adb's client/usb_linux.cpp explains.
    """

    def __init__(self, usb: Any) -> None:
        self._usb = usb
        [self._packet_bytes] = [
            endpoint.getMaxPacketSize()
            for endpoint in usb._setting.iterEndpoints()
            if not endpoint.getAddress() & _INCOMING
        ]

    def connect(self, transport_timeout_s: float) -> None:
        self._usb.connect(transport_timeout_s)

    def bulk_read(self, numbytes: int, transport_timeout_s: float) -> bytes:
        return bytes(self._usb.bulk_read(numbytes, transport_timeout_s))

    def bulk_write(self, data: bytes, transport_timeout_s: float) -> int:
        self._usb.bulk_write(data, transport_timeout_s)
        if data and len(data) % self._packet_bytes == 0:
            self._usb.bulk_write(b"", transport_timeout_s)
        return len(data)

    def close(self) -> None:
        self._usb.close()


class DirectLink(Link):
    def __init__(self, serial: str, transport: Callable[[], Any]) -> None:
        self.serial = serial
        self._transport = transport
        self.device: Any = None

    def connect(self) -> str:
        """Connect to the phone. Return a description of the problem, or "" on success."""
        asked: list[object] = []  # gets an item if the phone asks its user to allow debugging
        self.drop()
        try:
            device = AdbDevice(self._transport(), _TIMEOUT_S)
            self.device = device
            device.connect([_key()], auth_timeout_s=30, auth_callback=asked.append)
        except Exception as error:  # libusb's errors share no base with the library's
            self.drop()
            return advice("unauthorized") if asked else explain(error)
        return ""

    def open(self, command: str) -> Channel:
        with self.guard():
            transaction = self.device._open(f"shell:{command}".encode(), None, _TIMEOUT_S, None)
            return _Stream(self, transaction)

    def push(self, data: bytes, path: str, timeout_s: float) -> None:
        with self.guard():
            try:
                self.device.push(
                    io.BytesIO(data), path, transport_timeout_s=timeout_s, read_timeout_s=timeout_s
                )
            except exceptions.PushFailedError as error:
                raise RunError(bytes(error.args[0]).decode(errors="replace")) from error

    def reconnect(self, is_overdue: bool) -> None:
        self.connect()

    def drop(self) -> None:
        """Close the connection, ignoring any error."""
        device = self.device
        self.device = None
        if device:
            with suppress(Exception):
                device.close()

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Connect if needed, and drop the connection if the block raises.

        After any failure or Ctrl-C a packet may be half read, so the connection cannot be reused.
        """
        problem = "" if self.device else self.connect()
        if problem:
            raise LostError(f"the phone {problem}".rstrip("."))
        try:
            yield
        except BaseException as error:
            self.drop()
            if isinstance(error, _LINK_ERRORS):
                raise LostError(f"the phone gave no answer ({error})") from error
            raise


class _Stream:
    """A shell with its input open. The library offers none, so this uses its private calls."""

    def __init__(self, link: DirectLink, transaction: Any) -> None:
        self._link = link
        self._device = link.device
        self._transaction = transaction
        self._received = b""
        self._unacknowledged = False
        self._ended = False

    def send(self, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK):
            while self._unacknowledged:
                self._pump(_TIMEOUT_S)
            self._packet(constants.WRTE, data[start : start + _CHUNK])
            self._unacknowledged = True

    def readline(self, timeout_s: float) -> bytes:
        while b"\n" not in self._received:
            self._pump(timeout_s)
        line, _, self._received = self._received.partition(b"\n")
        return line + b"\n"

    def close(self) -> None:
        with suppress(LostError):
            self._packet(constants.CLSE, b"")
        self._ended = True

    def _packet(self, command: bytes, data: bytes) -> None:
        transaction = self._transaction
        with self._guard():
            message = AdbMessage(command, transaction.local_id, transaction.remote_id, data)
            self._device._io_manager.send(message, transaction)

    def _pump(self, timeout_s: float) -> None:
        """Receive one packet: output, an acknowledgement of our write, or the stream's end."""
        self._transaction.transport_timeout_s = self._transaction.read_timeout_s = timeout_s
        with self._guard():
            expected = [constants.OKAY, constants.WRTE, constants.CLSE]
            command, data = self._device._read_until(expected, self._transaction)
        self._received += data
        if command == constants.OKAY:
            self._unacknowledged = False
        self._ended = command == constants.CLSE

    def _guard(self) -> Any:
        if self._ended or self._link.device is not self._device:
            last = self._received.decode(errors="replace").strip()[-300:]
            raise LostError(f"the worker ended: {last}" if last else "the worker ended")
        return self._link.guard()


def sightings(addresses: list[str]) -> list[Sighting]:
    """Connect to every phone on USB and at these addresses, and return each one's state."""
    seen, transports = _usb_phones()
    transports |= {address: partial(_Tcp, address) for address in addresses}
    for serial, transport in transports.items():
        link = _links.setdefault(serial, DirectLink(serial, transport))
        problem = "" if link.device else link.connect()
        seen.append(Sighting(serial, None if problem else link, problem))
    return seen


def _usb_phones() -> tuple[list[Sighting], dict[str, Callable[[], Any]]]:
    """Return the USB phones that cannot be opened, and a transport factory for each other one."""
    try:
        from adb_shell.transport.usb_transport import UsbTransport

        found = list(UsbTransport.find_all_adb_devices(_TIMEOUT_S))
    except Exception:  # no libusb, or no USB at all: the advice for no phone covers it
        return [], {}

    def transport(serial: str) -> Usb:
        return Usb(UsbTransport.find_adb(serial))

    troubled: list[Sighting] = []
    transports: dict[str, Callable[[], Any]] = {}
    for usb in found:
        try:
            transports[usb.serial_number] = partial(transport, usb.serial_number)
        except Exception as error:
            port = "-".join(map(str, usb.port_path))
            troubled.append(Sighting(f"usb:{port}", None, explain(error)))
    return troubled, transports


def explain(error: Exception) -> str:
    """Return advice for an error in connecting, worded to follow the phone's name."""
    # Only Linux has permissions for USB. Elsewhere, ACCESS means that the interface is in use.
    refused = "no permissions" if sys.platform == "linux" else "busy"
    states = {"USBErrorAccess": refused, "USBErrorBusy": "busy"}
    if state := states.get(type(error).__name__):
        return advice(state)
    return f"cannot be reached ({error}). Check the cable, or the address and the port."


def _key() -> Any:
    """Return a signer with adb's key, which the phone may trust already, or else with our own."""
    path = Path.home() / ".android" / "adbkey"
    if not (path.exists() and path.with_suffix(".pub").exists()):
        path = home.settings_folder() / "adbkey"
    if not path.with_suffix(".pub").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        keygen(str(path))
    return PythonRSASigner.FromRSAKeyPath(str(path))
