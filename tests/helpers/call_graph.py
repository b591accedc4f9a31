"""What compiled functions can reach, by their machine code."""

import re
from collections import defaultdict

from helpers.machine import tool

# The walk calls the second through a pointer, which a listing does not always name.
HANDLER = "pc_handle_signal|pc_read_in_handler"


def reached_from(library, entries):
    """Follows calls, jumps and taken addresses from the functions that match `entries`.

    Returns the library's own functions by address, and the names of those that it imports.
    """
    listing = tool("objdump", "-d", library)
    names, mentions = {}, defaultdict(set)
    for line in listing.splitlines():
        if start := re.fullmatch(r"([0-9a-f]+) <(.+)>:", line):
            names[current := int(start[1], 16)] = start[2]
        elif (target := re.search(r"([0-9a-f]+) <([^>+]+)>$", line)) and "adrp" not in line:
            mentions[current].add(int(target[1], 16))
            names.setdefault(int(target[1], 16), target[2])
    reached = [address for address, name in names.items() if re.fullmatch(entries, name)]
    assert len(reached) > entries.count("|")
    for address in reached:
        if "@" not in names[address]:
            reached += mentions[address].difference(reached)
    own = {address: names[address] for address in reached if "@" not in names[address]}
    return own, {names[address].partition("@")[0] for address in reached if address not in own}
