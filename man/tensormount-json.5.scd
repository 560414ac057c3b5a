tensormount-json(5)

# NAME

tensormount-json - what the commands print with --json

# DESCRIPTION

With *--json* a command prints one object, and messages still
go to stderr. Every field below is always there, and is null where it does not
apply. Later releases may add fields, but change none. *name*, *dtype*, *shape* and
*layout* are as in _.meta/index.json_, and the order is that of *ls*. *file* is
the path within a directory source, and null for any other. A result too large for
f64 is the string "Infinity".

*ls* prints _.meta/index.json_ of *tensormount*(5); for a directory, an object that has one of those
for each tensor file. *log* is in *tensormount-history*(7).

# INFO

```
info: {"format", "architecture", "quantization", "figures",
       "tensors", "parameters", "size", "stored_size",
       "types": [{"type", "tensors", "parameters", "size"}],
       "attributes": [{"key", "type", "value"}],
       "files": [{"name", "size"}], "states": [NAME],
       "skipped": [{"name", "why"}], "unreadable": [{"name", "why"}]}
```

*figures* has those that are known of layers, width, heads, kv_heads, experts, context, vocabulary
and classes. An attribute that is an array also has *length*, and is cut to 64 members. Packed codes
and their scales count as the elements that are stored.

# VERIFY

```
verify: {"ok", "tensors": [{"file", "name", "ok", "has_checksum", "error"}],
         "skipped": [{"file", "name", "why"}], "errors": [TEXT]}
```

*errors* has what is wrong with a file rather than a tensor, such as that it
does not open or that arrays were skipped.

# STATS

```
stats: {"tensors": [{"file", "name", "dtype", "shape", "layout", "count",
                     "min", "max", "mean", "std",
                     "zeros", "nans", "infinities", "error"}],
        "skipped": [{"file", "name", "why"}]}
```

*min* to *std* are null if no value is finite. With an *error*, so are the counts.

# DIFF

```
diff: {"equal", "tensors": [{"name", "status", "changes", "a", "b",
                             "values", "error"}],
       "attributes": [{"key", "status", "a", "b"}],
       "files": [{"name", "status"}],
       "skipped": [{"side", "name", "why"}]}
```

Every name is listed. *status* is "equal", "added", "removed", "changed" or
"unreadable". *changes* lists which of "dtype", "shape", "layout", "values" and
"bytes" differ. *a* and *b* are {"dtype", "shape", "layout"}, and *side* is "a" or
"b". Where values were compared, *values* is {"count", "differing", "nonfinite", "max", "rms",
"relative", "cosine"}. *differing* counts the pairs that are not within the tolerance, and
*nonfinite* those of them that have NaN or an infinity. The rest are over all pairs but the
latter. Equal values have a *relative* of 0 and a *cosine* of 1; otherwise each is null where it
would divide by zero.

When folders are compared file by file, each of *tensors*, *attributes* and *skipped* also has
its "file", and *files* also lists the tensor files that only one folder has. With *--pair* gguf,
*name* is the Hugging Face name, and *a* and *b* each have their own "name".

*attributes* and *files*, the side files, list only those that differ. Their *status* is "added",
"removed" or "changed", and *a* and *b* are an attribute's whole values. *equal* is true exactly if the exit
status is 0.

# SEE ALSO

*tensormount*(1), *tensormount*(5)
