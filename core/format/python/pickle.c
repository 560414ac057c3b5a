#include "format/python/pickle.h"

/* One byte of pickle can take a hundred of memory. This is room for about a million tensors. */
#define MAX_MEMORY ((uint64_t)4 * TMT_GIB)

uint64_t tmt_pickle_allowance(uint64_t file_size)
{
	return tmt_min(64 * TMT_MIB + 160 * tmt_min(file_size, TMT_MAX_HEADER), MAX_MEMORY);
}

int tmt_pickle_spend(uint64_t *allowance, uint64_t bytes, struct tmt_error *err)
{
	if (bytes > *allowance)
		return tmt_fail(
			err, EFBIG,
			"its pickle expands beyond the limit for a file of this size, at most 4 GiB");
	*allowance -= bytes;
	return 0;
}

struct machine {
	struct tmt_pickle *pickle;
	struct tmt_cursor *cursor;
	struct tmt_pickled_list stack, memo;
	struct tmt_buffer marks; /* size_t: the stack's height at each */
	size_t memoized;
	/* These cannot change, and are half of the values in a large checkpoint's metadata. */
	struct tmt_pickled *small_integers[256], *empty_tuple;
	struct tmt_pickled dummy; /* stands in after a failure, so that no step has to check */
};

static struct tmt_pickled *refuse(struct machine *machine, const char *why)
{
	struct tmt_cursor *cursor = machine->cursor;
	tmt_cursor_fail(cursor, tmt_malformed(cursor->err,
					      "its pickle is damaged near byte %" PRIu64 ": %s",
					      cursor->at, why));
	return &machine->dummy;
}

static bool charge(struct machine *machine, uint64_t bytes)
{
	struct tmt_cursor *cursor = machine->cursor;
	tmt_cursor_fail(cursor, tmt_pickle_spend(&machine->pickle->allowance, bytes, cursor->err));
	return cursor->rc == 0;
}

static void *allocate(struct machine *machine, size_t count, size_t size)
{
	void *room = charge(machine, count * size) ?
			     tmt_arena_alloc(&machine->pickle->arena, count, size) :
			     NULL;
	if (!room)
		tmt_cursor_fail(machine->cursor, tmt_fail_memory(machine->cursor->err));
	return room;
}

static void append(struct machine *machine, struct tmt_pickled_list *list,
		   struct tmt_pickled *value)
{
	if (list->count == list->capacity) {
		size_t capacity = tmt_max(2 * list->capacity, 2);
		struct tmt_pickled **at = allocate(machine, capacity, sizeof(struct tmt_pickled *));
		if (!at)
			return;
		for (size_t i = 0; i < list->count; i++)
			at[i] = list->at[i];
		*list = (struct tmt_pickled_list){ at, list->count, capacity };
	}
	list->at[list->count++] = value;
}

static struct tmt_pickled *make(struct machine *machine, enum tmt_pickled_kind kind)
{
	machine->pickle->value_count++;
	struct tmt_pickled *value = allocate(machine, 1, sizeof(*value));
	if (!value)
		return &machine->dummy;
	value->kind = kind;
	return value;
}

static struct tmt_pickled *push(struct machine *machine, struct tmt_pickled *value)
{
	append(machine, &machine->stack, value);
	return value;
}

static struct tmt_pickled *push_shared(struct machine *machine, struct tmt_pickled **shared,
				       enum tmt_pickled_kind kind)
{
	machine->pickle->value_count += *shared != NULL;
	*shared = *shared ?: make(machine, kind);
	return push(machine, *shared);
}

static size_t last_mark(const struct machine *machine)
{
	size_t marks = TMT_ITEM_COUNT(&machine->marks, size_t);
	return marks ? TMT_ITEMS(&machine->marks, size_t)[marks - 1] : 0;
}

static struct tmt_pickled *top(struct machine *machine)
{
	if (machine->stack.count <= last_mark(machine))
		return refuse(machine, "a value is missing");
	return machine->stack.at[machine->stack.count - 1];
}

static struct tmt_pickled *pop(struct machine *machine)
{
	struct tmt_pickled *value = top(machine);
	machine->stack.count -= value != &machine->dummy;
	return value;
}

#define TO_MARK SIZE_MAX

/* Takes so many values, or all above the last mark. They stay valid until the next push. */
static struct tmt_pickled_list pop_many(struct machine *machine, size_t count)
{
	size_t available = machine->stack.count - last_mark(machine);
	if (count == TO_MARK ? machine->marks.len == 0 : count > available) {
		refuse(machine, "a mark or a value is missing");
		return (struct tmt_pickled_list){ 0 };
	}
	if (count == TO_MARK) {
		count = available;
		machine->marks.len -= sizeof(size_t);
	}
	machine->stack.count -= count;
	return (struct tmt_pickled_list){ count ? machine->stack.at + machine->stack.count : NULL,
					  count, 0 };
}

/* Moves values into a new container of this kind or, with NONE, into the one below them. */
static void collect(struct machine *machine, size_t count, enum tmt_pickled_kind kind,
		    bool as_pairs)
{
	struct tmt_pickled_list values = pop_many(machine, count);
	struct tmt_pickled *container =
		kind == TMT_PICKLED_NONE ? top(machine) : make(machine, kind);
	if (container->kind < TMT_PICKLED_SEQUENCE || (as_pairs && values.count % 2))
		refuse(machine, "items are added to what cannot hold them");
	for (size_t i = 0; machine->cursor->rc == 0 && i < values.count; i++)
		append(machine, as_pairs ? &container->pairs : &container->items, values.at[i]);
	if (kind != TMT_PICKLED_NONE)
		push(machine, container);
}

static void push_integer(struct machine *machine, enum tmt_pickled_kind kind, int64_t integer)
{
	push(machine, make(machine, kind))->integer = integer;
}

static struct tmt_span copy_text(struct machine *machine, uint64_t len)
{
	if (tmt_cursor_need_header(machine->cursor, len) == 0)
		charge(machine, len);
	return tmt_cursor_copy(machine->cursor, len, &machine->pickle->arena);
}

static void push_string(struct machine *machine, enum tmt_pickled_kind kind, size_t length_width)
{
	uint64_t len = tmt_cursor_number(machine->cursor, length_width);
	push(machine, make(machine, kind))->text = copy_text(machine, len);
}

static void push_long(struct machine *machine, size_t length_width)
{
	struct tmt_cursor *cursor = machine->cursor;
	uint64_t len = tmt_cursor_number(cursor, length_width);
	if (len > 8) {
		cursor->at += tmt_cursor_need(cursor, len) ? len : 0;
		push(machine, make(machine, TMT_PICKLED_HUGE_INTEGER));
		return;
	}
	unsigned shift = len ? 64 - 8 * (unsigned)len : 0;
	push_integer(machine, TMT_PICKLED_INTEGER,
		     (int64_t)(tmt_cursor_number(cursor, len) << shift) >> shift);
}

/* The line has no newline, and a NUL behind it. */
static struct tmt_span read_line(struct machine *machine)
{
	struct tmt_span ahead = tmt_cursor_peek(machine->cursor, 4096);
	const char *end = memchr(ahead.bytes, '\n', ahead.len);
	if (!end)
		refuse(machine, "a line does not end");
	struct tmt_span line = copy_text(machine, end ? (size_t)(end - ahead.bytes) : 0);
	machine->cursor->at += machine->cursor->rc == 0;
	return line;
}

static void push_decimal(struct machine *machine)
{
	struct tmt_span line = read_line(machine);
	errno = 0;
	int64_t integer = strtoll(line.bytes, NULL, 10);
	bool is_bool = tmt_span_is(line, "00") || tmt_span_is(line, "01");
	push_integer(machine,
		     errno   ? TMT_PICKLED_HUGE_INTEGER :
		     is_bool ? TMT_PICKLED_BOOL :
			       TMT_PICKLED_INTEGER,
		     integer);
}

static void push_float(struct machine *machine)
{
	uint64_t bits = __builtin_bswap64(tmt_cursor_number(machine->cursor, 8));
	memcpy(&push(machine, make(machine, TMT_PICKLED_FLOAT))->number, &bits, sizeof(bits));
}

static void push_global(struct machine *machine, struct tmt_span module, struct tmt_span name)
{
	const char *full = tmt_arena_printf(&machine->pickle->arena, "%s.%s", TMT_SHOW(module),
					    TMT_SHOW(name));
	if (!full)
		tmt_cursor_fail(machine->cursor, tmt_fail_memory(machine->cursor->err));
	charge(machine, full ? strlen(full) : 0);
	machine->pickle->has_distributed |=
		tmt_span_starts(module, "torch.distributed.") &&
		(tmt_span_is(name, "DTensor") || tmt_span_is(name, "ShardedTensor"));
	push(machine, make(machine, TMT_PICKLED_GLOBAL))->text = tmt_span_of(full ? full : "");
}

static void push_call(struct machine *machine)
{
	struct tmt_pickled *object = make(machine, TMT_PICKLED_OBJECT);
	object->arguments = pop(machine);
	object->callable = pop(machine);
	push(machine, object);
}

static void memoize(struct machine *machine, uint64_t index)
{
	/* Picklers count up, so this bounds the table by the pickle's size. */
	if (index > machine->cursor->at + 256)
		refuse(machine, "a memo index is out of range");
	while (machine->cursor->rc == 0 && machine->memo.count <= index)
		append(machine, &machine->memo, NULL);
	if (index >= machine->memo.count)
		return;
	machine->memoized += !machine->memo.at[index];
	machine->memo.at[index] = top(machine);
}

static void recall(struct machine *machine, uint64_t index)
{
	bool is_known = index < machine->memo.count && machine->memo.at[index];
	push(machine,
	     is_known ? machine->memo.at[index] : refuse(machine, "a memo index is unknown"));
}

/* The opcodes that read a string behind a length of `size` bytes, or collect() `size` values. */
static const struct plain_opcode {
	enum { OTHER, STRING, ITEMS, PAIRS } action;
	enum tmt_pickled_kind kind;
	size_t size;
} plain_opcodes[256] = {
	['U'] = { STRING, TMT_PICKLED_TEXT, 1 },
	['T'] = { STRING, TMT_PICKLED_TEXT, 4 },
	['X'] = { STRING, TMT_PICKLED_TEXT, 4 },
	[0x8c] = { STRING, TMT_PICKLED_TEXT, 1 }, /* SHORT_BINUNICODE */
	[0x8d] = { STRING, TMT_PICKLED_TEXT, 8 }, /* BINUNICODE8 */
	['C'] = { STRING, TMT_PICKLED_BYTES, 1 },
	['B'] = { STRING, TMT_PICKLED_BYTES, 4 },
	[0x8e] = { STRING, TMT_PICKLED_BYTES, 8 }, /* BINBYTES8 */
	[0x96] = { STRING, TMT_PICKLED_BYTES, 8 }, /* BYTEARRAY8 */
	[']'] = { ITEMS, TMT_PICKLED_SEQUENCE, 0 },
	[0x8f] = { ITEMS, TMT_PICKLED_SEQUENCE, 0 }, /* EMPTY_SET */
	[0x85] = { ITEMS, TMT_PICKLED_SEQUENCE, 1 }, /* TUPLE1 to TUPLE3 */
	[0x86] = { ITEMS, TMT_PICKLED_SEQUENCE, 2 },
	[0x87] = { ITEMS, TMT_PICKLED_SEQUENCE, 3 },
	['t'] = { ITEMS, TMT_PICKLED_SEQUENCE, TO_MARK },
	['l'] = { ITEMS, TMT_PICKLED_SEQUENCE, TO_MARK },
	[0x91] = { ITEMS, TMT_PICKLED_SEQUENCE, TO_MARK }, /* FROZENSET */
	['a'] = { ITEMS, TMT_PICKLED_NONE, 1 },
	['e'] = { ITEMS, TMT_PICKLED_NONE, TO_MARK },
	[0x90] = { ITEMS, TMT_PICKLED_NONE, TO_MARK }, /* ADDITEMS */
	['}'] = { PAIRS, TMT_PICKLED_DICT, 0 },
	['d'] = { PAIRS, TMT_PICKLED_DICT, TO_MARK },
	['s'] = { PAIRS, TMT_PICKLED_NONE, 2 },
	['u'] = { PAIRS, TMT_PICKLED_NONE, TO_MARK },
};

static void refuse_opcode(struct machine *machine, unsigned opcode)
{
	/* Protocol 0's text opcodes, old-style classes, extension codes and outside buffers. */
	static const char valid[] = "SVPpgio\x82\x83\x84\x97\x98";
	struct tmt_cursor *cursor = machine->cursor;
	if (opcode == 0 || !strchr(valid, (int)opcode))
		refuse(machine, "an opcode is unknown");
	tmt_cursor_fail(cursor, tmt_malformed(cursor->err,
					      "its pickle has the opcode 0x%02x at byte %" PRIu64
					      ", which tensormount does not read; if it loads, "
					      "save it again with pickle protocol 2 or later",
					      opcode, cursor->at - 1));
}

static void run_value_opcode(struct machine *machine, unsigned opcode)
{
	struct tmt_cursor *cursor = machine->cursor;
	uint8_t small;
	switch (opcode) {
	case 'N':
		push(machine, make(machine, TMT_PICKLED_NONE));
		break;
	case 0x88: /* NEWTRUE */
	case 0x89: /* NEWFALSE */
		push_integer(machine, TMT_PICKLED_BOOL, opcode == 0x88);
		break;
	case 'J':
		push_integer(machine, TMT_PICKLED_INTEGER, (int32_t)tmt_cursor_number(cursor, 4));
		break;
	case 'K':
		small = (uint8_t)tmt_cursor_number(cursor, 1);
		push_shared(machine, &machine->small_integers[small], TMT_PICKLED_INTEGER)
			->integer = small;
		break;
	case 'M':
		push_integer(machine, TMT_PICKLED_INTEGER, (int64_t)tmt_cursor_number(cursor, 2));
		break;
	case ')':
		push_shared(machine, &machine->empty_tuple, TMT_PICKLED_SEQUENCE);
		break;
	case 0x8a: /* LONG1 */
	case 0x8b: /* LONG4 */
		push_long(machine, opcode == 0x8a ? 1 : 4);
		break;
	case 'I':
	case 'L':
		push_decimal(machine);
		break;
	case 'G':
		push_float(machine);
		break;
	case 'F':
		push(machine, make(machine, TMT_PICKLED_FLOAT))->number =
			strtod(read_line(machine).bytes, NULL);
		break;
	default:
		refuse_opcode(machine, opcode);
	}
}

static void run_object_opcode(struct machine *machine, unsigned opcode)
{
	struct tmt_span first;
	struct tmt_pickled *state, *reference;
	switch (opcode) {
	case 'c':
		first = read_line(machine);
		push_global(machine, first, read_line(machine));
		break;
	case 0x93: /* STACK_GLOBAL */
		first = tmt_pickled_name(pop(machine));
		push_global(machine, tmt_pickled_name(pop(machine)), first);
		break;
	case 0x92: /* NEWOBJ_EX; its keywords are kept as a state, until BUILD brings one */
		state = pop(machine);
		push_call(machine);
		top(machine)->state = state;
		break;
	case 'R':
	case 0x81: /* NEWOBJ */
		push_call(machine);
		break;
	case 'b':
		state = pop(machine);
		top(machine)->state = state;
		break;
	case 'Q':
		reference = make(machine, TMT_PICKLED_PERSISTENT);
		reference->arguments = pop(machine);
		append(machine, &machine->pickle->persistent, push(machine, reference));
		break;
	default:
		run_value_opcode(machine, opcode);
	}
}

static void run_opcode(struct machine *machine, unsigned opcode)
{
	struct tmt_cursor *cursor = machine->cursor;
	const struct plain_opcode *plain = &plain_opcodes[opcode];
	switch (opcode) {
	case 0x80: /* PROTO */
	case 0x95: /* FRAME */
		tmt_cursor_number(cursor, opcode == 0x80 ? 1 : 8);
		break;
	case '(':
		if (charge(machine, 2 * sizeof(size_t)))
			tmt_buffer_add(&machine->marks, &machine->stack.count, sizeof(size_t));
		tmt_cursor_fail(cursor, tmt_buffer_check(&machine->marks, cursor->err));
		break;
	case '0':
	case '1':
		pop_many(machine,
			 opcode == '1' || machine->stack.count == last_mark(machine) ? TO_MARK : 1);
		break;
	case '2':
		push(machine, top(machine));
		break;
	case 'q':
	case 'r':
		memoize(machine, tmt_cursor_number(cursor, opcode == 'q' ? 1 : 4));
		break;
	case 0x94: /* MEMOIZE */
		memoize(machine, machine->memoized);
		break;
	case 'h':
	case 'j':
		recall(machine, tmt_cursor_number(cursor, opcode == 'h' ? 1 : 4));
		break;
	default:
		if (plain->action == STRING)
			push_string(machine, plain->kind, plain->size);
		else if (plain->action != OTHER)
			collect(machine, plain->size, plain->kind, plain->action == PAIRS);
		else
			run_object_opcode(machine, opcode);
	}
}

int tmt_pickle_read(struct tmt_pickle *pickle, struct tmt_cursor *cursor, struct tmt_pickled **out)
{
	struct machine machine = { .pickle = pickle, .cursor = cursor };
	/* An opcode that allocates nothing is charged for its time. */
	for (unsigned opcode; (opcode = tmt_cursor_number(cursor, 1)) != '.' &&
			      tmt_cursor_need_header(cursor, 0) == 0 && charge(&machine, 8);)
		run_opcode(&machine, opcode);
	struct tmt_pickled *root = pop(&machine);
	tmt_buffer_free(&machine.marks);
	*out = root == &machine.dummy ? NULL : root;
	return cursor->rc;
}
