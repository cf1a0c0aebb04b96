"""Store a user's Kerberos and OAuth credentials for their jobs, as `condor_submit` does first."""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec

from ..._core.wire.protocol import Replay, operation
from ..._core.worker.runtime import bindings
from ..._core.worker.scratch import nameless_file
from ..._credentials.worker import CredentialsError, adopted
from ..._daemons.worker import calling
from ..._daemons.worker.calling import Located, ScheddRef, with_schedd

# These name programs, which take the credentials of the process that runs them.
_PROGRAMS = ("SEC_CREDENTIAL_PRODUCER", "SEC_CREDENTIAL_STORER")
_NO_PROGRAM = ("", "CREDENTIAL_ALREADY_STORED")
_SEND = "MY.SendCredential"


@operation(Replay.READ)
def credential_settings() -> list[str]:
    """The settings by which the site asks submitters to store credentials."""
    names = (*_PROGRAMS, "SEC_CREDENTIAL_DIRECTORY_OAUTH")
    return [name for name in names if bindings.htcondor.param.get(name)]


def issue(schedd: ScheddRef, text: str) -> dict[str, str]:
    """Store what the description `text` needs, and return the commands to add to it."""
    _check_whose_credentials()
    if not find_spec("htcondor2"):
        raise CredentialsError("issue_credentials needs htcondor2, which these bindings lack")
    submit = import_module("htcondor2").Submit(text)
    with open(nameless_file("credd"), "w") as address_file:
        settings = {}
        if schedd.where is not None and (address := with_schedd(schedd, _credd_of)):
            print(address, file=address_file, flush=True)
            path = f"/proc/self/fd/{address_file.fileno()}"
            settings = {"CREDD_HOST": "", "CREDD_ADDRESS_FILE": path}
        try:
            with bindings.settings(settings):  # By themselves the bindings go to the local credd.
                url = submit.issue_credentials()
        except Exception as error:
            raise CredentialsError(
                f"no job was submitted, for lack of credentials: {error}"
            ) from None
    if url:
        raise CredentialsError(
            f"no job was submitted; submit again after the user has visited {url}"
        )
    if _SEND in submit:
        return {_SEND: submit[_SEND]}
    return {}


def _check_whose_credentials() -> None:
    """A call with `credentials=` acts for someone else, who must not get this process's own."""
    users_settings = adopted.settings
    if not users_settings:
        return
    for name in _PROGRAMS:
        program = str(bindings.htcondor.param.get(name, ""))
        if name not in users_settings and program.upper() not in _NO_PROGRAM:
            raise CredentialsError(
                f"no job was submitted: {name} would store this process's credentials for the user "
                "of `credentials=`. In that user's Credentials(settings=...), set it to a program "
                'that gives theirs, or to "" for none.'
            )


def _credd_of(schedd: Located) -> str | None:
    """The address of a schedd's credd. Older schedds do not give it, but share its machine."""
    ad = calling.own_ad(schedd.address)
    if "CreddIpAddr" in ad:
        return str(ad["CreddIpAddr"])
    with suppress(Exception):  # Then the configuration says where the credd is.
        beside = f'MyType == "CredD" && Machine == {bindings.classad.quote(ad["Machine"])}'
        credds = bindings.htcondor.Collector().query(bindings.enum("AdType", "Any"), beside)
        return str(credds[0]["MyAddress"])
    return None
