"""Assign the user's files to sessions, from what `labels.csv`, directories, names and SigMF metadata say."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from pathlib import PurePosixPath
from typing import NamedTuple

from uavbench.spreadsheets import clean_name

_WORD_START = r"(?:(?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))"
_PIECE_WORDS = "part|pt|piece|chunk|seg|segment|slice|split|block|frag|fragment"
_CHANNEL_NUMBER = re.compile(
    rf"{_WORD_START}(ch|chan|channel|rx|ant|antenna)[-_ ]?[0-9]{{1,2}}(?![0-9])", re.IGNORECASE
)
# Everything from the start of a match may differ between the pieces of one recording.
_PIECE_NUMBER = re.compile(
    "|".join(
        [
            rf"{_WORD_START}(?:{_PIECE_WORDS})[-_ .#]?[0-9]+",  # x_part2.iq
            r"(?<![0-9])[0-9]+[-_ ]?of[-_ ]?[0-9]+",  # x_2of5.iq
            r"(?<![0-9.])[0-9.]+s?-[0-9.]+m?s(?![a-z])",  # x_0-1s.iq
            r"\.[0-9]{3}$",  # x.001
            rf"{_WORD_START}(?:part|chunk|split)[-_.]?(?-i:[a-c][a-z])(?![a-z])",  # x.part-ab, from `split`
            r"(?:(?<=\.iq)|(?<=\.(?:bin|dat|raw|cu8|cs8))|(?<=\.(?:cf32|ci16|cs16)))[-_.]?(?:[0-9]+|[a-c][a-z])$",
            r"^x[a-c][a-z]$",  # the default names of `split`
        ]
    ),
    re.IGNORECASE,
)
# The match is the same for all pieces.
_NUMBERED_RECORDING = re.compile(
    rf".*?{_WORD_START}(?:(?:flight|session|sortie)[-_ ]?[0-9]{{1,3}}(?=[-_ ])"  # flight1_b.iq
    r"|(?:run|take|trial|rec|recording|capture)[-_ ]?0*[0-9]{1,2}(?=[-_ ][0-9]+(?:\.[^.]*)?$))"  # run1_002.iq
    r"|.*?[0-9]{4}(?:[-_T ]?[0-9]{2}){5}Z?(?=[-_][0-9]{1,5}(?:\.[^.]*)?$)",  # x_20250106_120000_002.iq
    re.IGNORECASE,
)


class Rule(IntEnum):
    """A reason for which files share a session. Of several, the first names the session."""

    TABLE = 0
    DIRECTORY = 1
    COLLECTION = 2
    PIECES = 3
    FILE = 4


_DESCRIPTIONS = {
    Rule.TABLE: "as labels.csv states",
    Rule.DIRECTORY: "one for each directory below a class",
    Rule.COLLECTION: "one for each SigMF collection",
    Rule.PIECES: "one for the numbered pieces of each recording",
    Rule.FILE: "one for each file",
}


class Session(NamedTuple):
    """A session's name, and the rule that it comes from."""

    rule: Rule
    name: str


class File(NamedTuple):
    """What determines the session of a file."""

    path: PurePosixPath
    labels: Sequence[str]
    stated_session: str | None = None


def assign_sessions(
    files: Mapping[str, File], relations: Iterable[tuple[str, Session]], has_class_directories: bool
) -> dict[str, Session]:
    """Return the session of each file.

    A stated session is final. Otherwise files share a session if any chain of rules connects them.

    Args:
        files: The files, by name.
        relations: Pairs of a file's name and a session that its metadata connects it to.
        has_class_directories: Whether the first directory of a path is its class, as opposed to labels from a table
            or from annotations.
    """
    parents: dict[Session, Session] = {}

    def find_root(session: Session) -> Session:
        while (parent := parents.get(session, session)) != session:
            parents[session] = session = parents.get(parent, parent)
        return session

    def merge_sessions(name: str, session: Session) -> None:
        first, second = sorted(map(find_root, (Session(Rule.FILE, name), session)))
        parents[second] = first

    class_depths = {} if has_class_directories else _find_class_depths(files.values())
    for name, file in files.items():
        *directories, file_name = map(clean_name, file.path.parts)
        depth = max(class_depths.get(label, 1) for label in file.labels)
        if file.stated_session:
            merge_sessions(name, Session(Rule.TABLE, file.stated_session))
        if len(directories) > depth:
            merge_sessions(name, Session(Rule.DIRECTORY, "/".join(directories[: depth + 1])))
        if (prefix := get_recording_prefix(file_name)) is not None:
            merge_sessions(name, Session(Rule.PIECES, "/".join([*directories, f"{prefix}*"])))
    for name, session in relations:
        merge_sessions(name, session)
    sessions = {name: find_root(Session(Rule.FILE, name)) for name in files}
    # A file without a stated session may connect several stated ones, which then cannot be separated without a leak.
    connected = {
        session for name, session in sessions.items() if session.rule == Rule.TABLE and not files[name].stated_session
    }
    return {
        name: Session(Rule.TABLE, file.stated_session)
        if file.stated_session and sessions[name] not in connected
        else sessions[name]
        for name, file in files.items()
    }


def get_recording_prefix(file_name: str) -> str | None:
    """Return the name that `file_name` shares with the other pieces of its recording, or None if it is no piece."""
    name, channel_count = _CHANNEL_NUMBER.subn(r"\1#", file_name)
    if match := _NUMBERED_RECORDING.match(name):
        return _PIECE_NUMBER.sub("", match[0]).strip("-_ .")
    if match := _PIECE_NUMBER.search(name):
        # `part1_flight2.iq` and `part1_flight3.iq` are of different recordings.
        remainder = posixpath.splitext(f"_{name[match.end() :]}")[0]
        recording = _NUMBERED_RECORDING.match(f"{remainder}_")
        return (name[: match.start()] + (recording[0] if recording else "")).strip("-_ .")
    return name if channel_count else None


def describe_sessions(sessions: Iterable[Session]) -> str:
    """Return a message that counts the files and sessions of each rule, given the session of each file."""
    names: dict[Rule, list[str]] = defaultdict(list)
    for session in sorted(sessions):
        names[session.rule].append(session.name)
    lines = [
        f"  {len(set(items)):,} from {len(items):,} file(s), {_DESCRIPTIONS[rule]}, such as {items[0]}"
        for rule, items in names.items()
    ]
    return "\n".join(["Sessions, each of which is kept on one side of a split:", *lines])


def _find_class_depths(files: Iterable[File]) -> dict[str, int]:
    """Return the number of path components of each label's class directory.

    Among the directories that contain all of a label's files, that is the one with its name, or else the outermost
    that contains no other label, or else the innermost.
    """
    directories: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    labels: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for file in files:
        parts = tuple(map(clean_name, file.path.parts[:-1]))
        for label in file.labels:
            directories[label].append(parts)
        for depth in range(1, len(parts) + 1):
            labels[parts[:depth]].update(file.labels)
    class_depths = {}
    for label, paths in directories.items():
        common = tuple(posixpath.commonpath(["/".join(parts) for parts in paths]).split("/"))
        depths = range(1, len(common) + 1) if common[0] else range(0)
        named = [depth for depth in depths if common[depth - 1].casefold() == label.casefold()]
        exclusive = [depth for depth in depths if len(labels[common[:depth]]) == 1]
        class_depths[label] = [*named, *exclusive, len(depths)][0]
    return class_depths
