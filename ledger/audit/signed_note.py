"""C2SP signed notes with Ed25519, in the key formats of Go's `sumdb/note`."""

import re
from base64 import b64decode, b64encode
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ledger.common.errors import InvalidInput, Refused

_ED25519 = b"\x01"
_PRIVATE = "PRIVATE+KEY+"
_NAME = r"[^\s+\x00-\x1f\ud800-\udfff]+"
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f]")
_KEY = re.compile(rf"({_NAME})\+([0-9a-f]{{8}})\+([A-Za-z0-9+/]{{44}})")
_SIGNATURE = re.compile(rf"— ({_NAME}) ((?:[A-Za-z0-9+/]{{4}})+(?:[A-Za-z0-9+/]{{2}}==|[A-Za-z0-9+/]{{3}}=)?)")
MOST_SIGNATURES = 100
LONGEST_OWN_NAME = 200  # the format sets no limit, so a cosigner's name may be longer


def generate_key(name: str) -> tuple[str, str]:
    """The private key and the verifier key."""
    if not re.fullmatch(_NAME, name) or len(name) > LONGEST_OWN_NAME or "\x7f" in name:
        raise InvalidInput("a key's name has 1 to 200 characters, no spaces and no +, such as example.com/ledger")
    private = Ed25519PrivateKey.generate()
    public = private.public_key().public_bytes_raw()
    prefix = f"{name}+{_key_id(name, public).hex()}+"
    return _PRIVATE + prefix + _encode(_ED25519 + private.private_bytes_raw()), prefix + _encode(_ED25519 + public)


def sign(text: str, private_key: str) -> str:
    if not private_key.strip().startswith(_PRIVATE):
        raise InvalidInput("the key file is not one that `runtab keygen` wrote")
    name, key_id, seed = _parse_key(private_key.strip().removeprefix(_PRIVATE), "private key")
    private = Ed25519PrivateKey.from_private_bytes(seed)
    if key_id != _key_id(name, private.public_key().public_bytes_raw()):
        raise InvalidInput("the private key is damaged: it does not match its id")
    _refuse_control_characters(text)
    return f"{text}\n— {name} {_encode(key_id + private.sign(text.encode()))}\n"


def open_note(note: str, verifier_key: str) -> str:
    """The note's text, if the verifier's key signed it."""
    name, key_id, public = _parse_key(verifier_key.strip(), "verifier key")
    if key_id != _key_id(name, public):
        raise InvalidInput("the verifier key is damaged: it does not match its id")
    _refuse_control_characters(note)
    text, _, block = note.strip().rpartition("\n\n")
    lines = [_SIGNATURE.fullmatch(line.strip()) for line in block.split("\n")]
    if not text or not all(lines) or len(lines) > MOST_SIGNATURES:
        raise Refused("the checkpoint is not a signed note; it must be as `runtab checkpoint` printed it")
    by_name = [b64decode(line[2]) for line in lines if line and line[1] == name]
    signatures = [signature[4:] for signature in by_name if signature[:4] == key_id]
    if not signatures:
        raise Refused(f"the checkpoint has no signature by the key {name}+{key_id.hex()}")
    try:
        for signature in signatures:
            Ed25519PublicKey.from_public_bytes(public).verify(signature, f"{text}\n".encode())
    except InvalidSignature:
        raise Refused("the checkpoint's signature does not match its text: it was changed after signing") from None
    return f"{text}\n"


def _refuse_control_characters(text: str) -> None:
    if found := _CONTROL.search(text):
        raise Refused(f"a signed note has no control character but newline, and this has U+{ord(found[0]):04X}")


def _parse_key(key: str, what: str) -> tuple[str, bytes, bytes]:
    found = _KEY.fullmatch(key)
    if not found or not (raw := b64decode(found[3])).startswith(_ED25519):
        raise InvalidInput(f"the {what} is not of the form NAME+ID+KEY that `runtab keygen` gives")
    return found[1], bytes.fromhex(found[2]), raw[1:]


def _key_id(name: str, public: bytes) -> bytes:
    return sha256(name.encode() + b"\n" + _ED25519 + public).digest()[:4]


def _encode(data: bytes) -> str:
    return b64encode(data).decode()
