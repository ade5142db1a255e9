"""Writes three real graphs that are too large for the partitioner's search, as edge lists.

They come from Debian's packages wordnet-base, dict-gcide and libmetis-doc, which must be installed
or unpacked below `--root`.
"""

import argparse
import gzip
import re
from collections.abc import Iterator
from pathlib import Path

Edges = Iterator[tuple[str, str]]


def wordnet(root: Path) -> Edges:
    """Each synset links to its words, and to the synsets that it points to."""
    for kind, name in ("n", "noun"), ("v", "verb"), ("a", "adj"), ("r", "adv"):
        for line in (root / f"usr/share/wordnet/data.{name}").open(encoding="latin1"):
            if line.startswith(" "):
                continue
            fields = line.split("|")[0].split()
            synset = f"{kind} {fields[0]}"
            end_of_words = 4 + 2 * int(fields[3], 16)
            for word in fields[4:end_of_words:2]:
                yield synset, word.split("(")[0].lower()
            for pointer in range(int(fields[end_of_words])):
                _, offset, other_kind, _ = fields[end_of_words + 1 + 4 * pointer :][:4]
                # A satellite lies among the adjectives.
                yield synset, f"{other_kind.replace('s', 'a')} {offset}"


def gcide(root: Path) -> Edges:
    """Each headword of the dictionary links to the words that its entry refers to."""
    headword = None
    with gzip.open(root / "usr/share/dictd/gcide.dict.dz", "rt", encoding="latin1") as lines:
        for line in lines:
            if start := re.match(r"(\S[^\\]*) \\", line):
                headword = start[1].lower()
            if headword:
                for word in re.findall(r"\{([^{}]+)\}", line):
                    yield headword, word.lower()


def mdual(root: Path) -> Edges:
    """The dual of a mesh of finite elements, which METIS has as an example."""
    lines = (root / "usr/share/doc/libmetis-dev/examples/graphs/mdual.graph").read_text()
    for node, neighbours in enumerate(lines.splitlines()[1:], start=1):
        for neighbour in neighbours.split():
            yield str(node), neighbour


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--root", type=Path, default=Path("/"))
    args = options.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for graph in wordnet, gcide, mdual:
        numbers: dict[str, int] = {}
        with (args.folder / f"{graph.__name__}.csv").open("w") as file:
            for ends in graph(args.root):
                source, destination = (numbers.setdefault(end, len(numbers)) for end in ends)
                file.write(f"{source},{destination}\n")


if __name__ == "__main__":
    main()
