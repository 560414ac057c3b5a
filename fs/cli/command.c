#include "cli/command.h"

const struct command commands[] = {
	{ "mount", "SOURCE MOUNTPOINT", 2, 2, true, command_mount,
	  "show as a directory; 'mount' may be left out",
	  "Shows each tensor of SOURCE as a file of its raw elements, with its dtype and\n"
	  "shape as extended attributes. Returns once the mount serves requests. It is\n"
	  "read-only unless -w, rw, create or overlay is given.\n\n"
	  "These directories can be entered, though ls -a does not show them:\n"
	  "  .as       the model in other forms: hf/, model.gguf, npy/, png/ and more\n"
	  "  .meta     its index, attributes and errors\n"
	  "  .history  the earlier states of a zTensor file or an overlay\n"
	  "  .import   where a saved checkpoint becomes tensors\n",
	  "Mount" },
	{ "unmount", "MOUNTPOINT", 1, 1, false, command_unmount, "unmount once everything is saved",
	  "Returns once the container is complete on the disk, and fails if anything could\n"
	  "not be saved. Also removes a mount whose daemon has died.\n",
	  NULL },
	{ "info", "SOURCE", 1, 1, true, command_info, "describe a model on one screen",
	  "Prints the format, architecture, parameters by type, quantization, size,\n"
	  "attributes, side files and states, and what was skipped. Reads only headers.\n",
	  "Look inside" },
	{ "ls", "SOURCE [GLOB...]", 1, SIZE_MAX, true, command_ls, "list the tensors",
	  "Lists the path, dtype, shape, size and encoding of all tensors, or of those\n"
	  "whose name or path matches a GLOB, with totals. Reads only headers.\n",
	  NULL },
	{ "show", "SOURCE [TENSOR]", 1, 2, true, command_show, "look at one tensor's values",
	  "Prints the values at its corners, its statistics, where its first NaN is, a\n"
	  "histogram and a heat map. TENSOR may be left out if SOURCE has only one.\n",
	  NULL },
	{ "stats", "SOURCE [GLOB...]", 1, SIZE_MAX, true, command_stats,
	  "measure the values, and find NaNs",
	  "For all tensors, or those whose name or path matches a GLOB, prints the minimum,\n"
	  "maximum, mean and standard deviation of the finite values, and counts zeros,\n"
	  "NaNs and infinities.\n",
	  NULL },
	{ "diff", "A B [GLOB...]", 2, SIZE_MAX, true, command_diff,
	  "compare two models of any formats",
	  "Lists the tensors and attributes that B adds, removes or changes, with how far\n"
	  "apart the values are. Two folders of several models are compared file by file.\n"
	  "Exits with 0 if nothing differs, with 1 if something does, and with 2 for\n"
	  "trouble.\n",
	  NULL },
	{ "verify", "SOURCE", 1, 1, true, command_verify, "check structure, checksums and content",
	  "Reads all that is stored, checks it against the digests, CRCs and rules of its\n"
	  "format, and names each bad tensor. Exits with 1 if there is any, or if an array\n"
	  "cannot be read.\n",
	  NULL },
	{ "convert", "SOURCE... DEST", 2, SIZE_MAX, true, command_convert,
	  "write a .zt, .safetensors, .gguf or folder/",
	  "Copies a model into DEST, whose name ends in .zt, .safetensors or .gguf, or in a\n"
	  "slash for a folder that from_pretrained loads. DEST appears only when it is\n"
	  "complete. The tensors of several sources are put side by side; to merge an\n"
	  "adapter into its base, give -o lora.\n",
	  "Copy" },
	{ "extract", "SOURCE DIR [GLOB...]", 2, SIZE_MAX, true, command_extract,
	  "copy tensors out as files",
	  "Copies all tensors, or those whose name or path matches a GLOB, into DIR as the\n"
	  "files that a mount would show, with their extended attributes.\n",
	  NULL },
	{ "cat", "SOURCE PATH...", 2, SIZE_MAX, true, command_cat,
	  "print tensors and other files of a mount",
	  "Prints files that a mount would have: tensors, .meta/index.tsv,\n"
	  ".as/npy/PATH.npy, .as/model.safetensors, .as/model.bin with its .as/model.h,\n"
	  "and the rest. A PATH that names nothing is a glob, whose tensors come in the\n"
	  "order of ls: layer 2 before layer 10.\n",
	  NULL },
	{ "put", "FILE.zt NAME [FILE]", 2, 3, false, command_put, "add or replace one tensor",
	  "Stores FILE, or stdin, as the tensor NAME in FILE.zt, which is made if it is\n"
	  "missing. The input is a .npy file, or raw little-endian elements. Without\n"
	  "--dtype or --shape, those are the input's own (a header, or the xattrs that\n"
	  "extract writes), else the old tensor's, else u8 and flat. Data that does not fit\n"
	  "them is refused. After any failure FILE.zt is as it was.\n",
	  NULL },
	{ "commit", "FILE.zt SOURCE", 2, 2, true, command_commit, "add a checkpoint as a new state",
	  "Makes SOURCE, with its side files, the current state of FILE.zt, which is made\n"
	  "if it is missing. Tensors whose bytes the file already has are not stored again.\n",
	  "Keep and undo, in a zTensor file" },
	{ "log", "FILE", 1, 1, false, command_log, "list the earlier states of a zTensor file",
	  "Lists the states of a zTensor file or an overlay, oldest first, with what each\n"
	  "changed and the bytes that it alone keeps, and says what compact would free.\n",
	  NULL },
	{ "revert", "FILE [NAME]", 1, 2, false, command_revert, "go back to an earlier state",
	  "Makes the state NAME, or else the latest automatic one, the current state. That\n"
	  "undoes the last mount or command that changed FILE, and can itself be reverted.\n",
	  NULL },
	{ "compact", "FILE", 1, 1, false, command_compact, "drop automatic states and dead bytes",
	  "Rewrites a zTensor file with only its current and named states, and equal\n"
	  "tensors once. Needs room for a second copy of what it keeps.\n",
	  NULL },
	{ "repair", "FILE", 1, 1, false, command_repair,
	  "cut a torn file back to its last whole state",
	  "Cuts a zTensor file whose end is torn back to its last whole state, and saves\n"
	  "what it cuts as FILE.cut.\n",
	  NULL },
	{ 0 },
};
