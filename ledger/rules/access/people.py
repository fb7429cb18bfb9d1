"""Who someone is, and what key they get, by what their identity provider says of them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args
from urllib.parse import quote

from ledger.common.errors import Forbidden
from ledger.common.models import Model
from ledger.rules.access.tokens import LabelUser, Token
from ledger.rules.budget.commands import Labels

PersonsRole = Literal["member", "auditor", "approver", "admin"]  # weakest first
SIGN_IN = "sign-in@runtab"  # the maker of such keys
_EMAIL = re.compile(r"[!-~]{1,64}@[a-z0-9.-]{1,110}", re.ASCII | re.IGNORECASE)


class Group(Model):
    role: PersonsRole = "member"
    labels: Labels = {}


def user_in(claims: Mapping[str, Any], claim: Literal["email", "sub"]) -> str:
    """Never a name that its bearer can choose, nor one that an admin would give to anyone else."""
    if claim == "sub":
        return f"sub:{quote(claims['sub'], safe='|@', errors='surrogatepass')}"
    if not (isinstance(email := claims.get("email"), str) and _EMAIL.fullmatch(email)) or "/" in email:
        raise Forbidden("your identity provider gave no email address that runtab can use; ask your admin")
    # Cognito sends text, and Entra has a claim of its own.
    if claims.get("email_verified", claims.get("xms_edov")) not in (True, "true"):
        raise Forbidden(f"your identity provider has not verified {email}; verify it there, and sign in again")
    return email.lower()


def standing_of(user: str, claimed: object, groups: Mapping[str, Group], role: PersonsRole | None) -> Group:
    """Without `role`, the strongest that their groups give. Where groups differ on a label, the first listed counts."""
    names = claimed if isinstance(claimed, list) else [claimed]
    if not (theirs := [group for name, group in groups.items() if name in names]):
        raise Forbidden(f"{user} is in no group that may use this service; ask your admin")
    roles = [each for each in get_args(PersonsRole) if any(group.role == each for group in theirs)]
    if role and role not in roles:
        given = " or ".join(roles)
        raise Forbidden(f"the groups of {user} give the role {given}, and not {role}; log in with --role {roles[0]}")
    role = role or roles[-1]
    labels = {name: value for group in reversed(theirs) for name, value in group.labels.items()}
    return Group(role=role, labels=labels if role == "member" else {})


def labels_of(user: str, standing: Group, changes: Iterable[LabelUser]) -> Labels:
    """An admin's changes win over the groups, so that nobody leaves a cap by signing in again."""
    labels = standing.labels
    for change in changes if standing.role == "member" else ():
        if change.user == user:
            labels = change.applied_to(labels)
    return labels


def is_from_sign_in(token: Token) -> bool:
    """Its bearer may end it. A token that an admin made may be in use elsewhere."""
    return token.created_by == SIGN_IN
