"""Reading a reply. Nothing here does I/O, knows HTTP, reads a clock or draws a random number.

Readers are recursive descent over the cursor in `scan/`, and repair is part of their grammar, not a second pass. Repair
libraries would close cut-off strings, invent values and rewrite numbers. Whole and live calls come from the same writer
on the same tree, which is why fragments join to the whole.

A few shortcuts read a plain key or value in one match, if all of it has already come. Whether one applies depends on
the chunks, so it must give exactly what the slow path gives. The law that all chunkings agree holds it to that.
"""
