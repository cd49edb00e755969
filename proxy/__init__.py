"""The private code of toolmend. The public library is the package `toolmend`, and docs/promises.md lists the rest."""
