"""Where the join's entries and the waiting rows are kept: in memory, and beyond a budget on disk.

Theory of operation. The join's kernels see only the index, which is in memory. Each snapshot *seals* the entries
that are new into *pages*. A page never changes, so it goes to the state topic once. An entry's `home` is its place
in a page, for as long as it equals what is written there. Being learned as the default is the one change that keeps
the home, since it happens to nearly every row. After any other the entry is sealed again.

Once a queue outgrows its memory, its pages are also written to disk, and their entries leave the index. They are
then *cold*, and all that memory has of each is two bits in the page table. Before the kernels could miss a cold
entry it is *fetched*: when a message has its id, or when it may be due. So results do not depend on what is cold.

The disk gets only pages of committed snapshots. It therefore holds nothing that a restore must undo.
"""
