"""Running sacct so that what it prints reads back without doubt."""

import os
import pwd
import re
import shutil
import subprocess
import warnings

from graphalloc_core.errors import DataWarning, InputError

# Users can put line breaks in the last two. At the end of a row, they displace no other field.
FIELDS = (
    "JobID", "JobIDRaw", "Cluster", "User", "Group", "Account", "Partition", "QOS", "State", "ExitCode",
    "Submit", "Start", "End", "ElapsedRaw", "Timelimit", "ReqCPUS", "ReqNodes", "ReqMem", "ReqTRES",
    "AllocTRES", "AllocCPUS", "NNodes", "NTasks", "CPUTimeRAW", "TotalCPU", "MaxRSS", "AveRSS", "MaxVMSize",
    "AveVMSize", "AvePages", "TRESUsageInTot", "NodeList", "FailedNode", "ReqGRES", "AllocGRES", "Restarts",
    "Comment", "JobName",
)  # fmt: skip
_OF_SOME_VERSIONS = ("FailedNode", "ReqGRES", "AllocGRES", "Restarts")
_SAFE_OPTIONS = ("--allusers", "--duplicates", "--parsable2", "--noconvert", "--delimiter=\x1f")
_FAILED_QUERY = re.compile(r"(?i)error: .*(slurmdbd|database|persist|too wide|too large|size limit|denied)")


def scope(clusters: str | None) -> list[str]:
    """The options that every query for `read_log` shares. `--format` is the last."""
    return [*_SAFE_OPTIONS, *[f"--clusters={clusters}"] * bool(clusters), _format_option()]


def _format_option() -> str:
    """`--format` with only fields that this sacct lists; it refuses the whole query over one unknown name."""
    known = set(printed("--helpformat").lower().split())
    if "jobid" not in known:
        raise InputError("`sacct --helpformat` does not list JobID. Check which sacct is on the PATH.")
    if absent := [field for field in FIELDS if field.lower() not in known and field not in _OF_SOME_VERSIONS]:
        warnings.warn(f"This sacct has no {', '.join(absent)}; fetching the rest.", DataWarning, stacklevel=3)
    # Slurm 20.11 still lists the GRES fields, and then refuses them.
    usable = known if _has_gres_fields(known) else known - {"reqgres", "allocgres"}
    return "--format=" + ",".join(field for field in FIELDS if field.lower() in usable)


def _has_gres_fields(known: set[str]) -> bool:
    version = re.search(r"(\d+)\.(\d+)", printed("--version")) if "reqgres" in known else None
    return version is not None and (int(version[1]), int(version[2])) < (20, 11)


def sees_everyone() -> bool | None:
    """Whether slurmdbd shows this caller every user's jobs; None if sacctmgr cannot be asked.

    Under PrivateData it leaves the others out with no message, except for operators and its own user.
    """
    try:
        config = printed("show", "configuration", program="sacctmgr").rpartition("SlurmDBD configuration")[2]
        if not re.search(r"(?im)^PrivateData *=.*\bjobs?\b", config):
            return True if "PrivateData" in config else None
        level = printed("-nP", "show", "user", caller(), "format=AdminLevel", program="sacctmgr")
    except InputError:
        return None
    is_slurm = re.search(rf"(?m)^SlurmUser *=.*\({os.getuid()}\)", config)
    return bool(is_slurm or re.search("Operator|Administrator", level))


def hidden_jobs() -> str | None:
    """A sentence to show if PrivateData keeps other users' jobs from this caller."""
    if sees_everyone() is not False:
        return None
    return (
        f"PrivateData hides other users' jobs from {caller()}. An administrator can grant the right with "
        f"`sacctmgr modify user {caller()} set AdminLevel=Operator`."
    )


def caller() -> str:
    """The user whom Slurm sees, whatever the environment says."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def printed(*arguments: str, program: str = "sacct") -> str:
    """What a query prints, as text."""
    return run(*arguments, program=program).decode(errors="replace")


def run(*arguments: str, program: str = "sacct") -> bytes:
    """What sacct prints. Its own variables are cleared: they change the format and the clusters."""
    if not (found := shutil.which(program)):
        raise InputError(f"{program} is not on the PATH. Run this on a login node, or load the Slurm module.")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SACCT_", "SLURM_CLUSTERS"))}
    environment |= {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
    done = subprocess.run([found, *arguments], stdin=subprocess.DEVNULL, capture_output=True, env=environment)
    status, said = done.returncode, " ".join(done.stderr[:2000].decode(errors="replace").split())
    # sacct can report a failed query and still exit with 0, leaving a valid-looking empty answer.
    if status or _FAILED_QUERY.search(said):
        query = " ".join(word for word in arguments if word not in _SAFE_OPTIONS and "--format" not in word)
        raise InputError(f"{program} {query[:200]} failed with status {status}: {said or 'no message'}.")
    if said:
        warnings.warn(f"{program} said: {said}", DataWarning, stacklevel=2)
    return done.stdout
