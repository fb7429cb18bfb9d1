"""Proof that whoever ends a sign-in is the one who began it (RFC 7636)."""

from base64 import urlsafe_b64encode
from hashlib import sha256


def challenge_for(verifier: str) -> str:
    return urlsafe_b64encode(sha256(verifier.encode()).digest()).decode().rstrip("=")
