/* A zTensor file with states. The input is a link and then manifests, each after "<STATE>". The
 * hashes that lead to them are made here, since mutation would never get those right. */
#include "batch/state_log.h"
#include "fuzz.h"
#include "open/load.h"
#include "open/revert.h"
#include "open/state_container.h"
#include "store/compact.h"

#define SEPARATOR "<STATE>"
#define PATH "m"
enum { MAX_STATES = 4, ALIGNMENT = 4096, DATA = 3 * ALIGNMENT };

static struct tmt_span next_piece(struct tmt_span *input)
{
	const char *end = memmem(input->bytes, input->len, SEPARATOR, strlen(SEPARATOR));
	struct tmt_span piece = { input->bytes, end ? (size_t)(end - input->bytes) : input->len };
	*input = tmt_span_after(*input, piece.len + (end ? strlen(SEPARATOR) : 0));
	return piece;
}

static struct tmt_zt_pointer add_piece(struct tmt_buffer *file, struct tmt_span piece)
{
	struct tmt_zt_pointer pointer = tmt_zt_pointer_to(piece, file->len);
	tmt_buffer_add_span(file, piece);
	return pointer;
}

static void write_file(const struct tmt_zt_version *version, struct tmt_span input)
{
	static const char *const names[MAX_STATES] = { "a", "1", "b", "2" };
	TMT_BUFFER(file);
	TMT_ZT_LINK(link);
	tmt_buffer_add(&file, version->magic, TMT_ZT_MAGIC_SIZE);
	tmt_buffer_resize(&file, DATA);
	link.earlier = add_piece(&file, next_piece(&input));
	for (size_t i = 0; i < MAX_STATES && input.len > 0; i++) {
		struct tmt_state state = { tmt_span_of(names[i]), 0,
					   add_piece(&file, next_piece(&input)) };
		tmt_buffer_add(&link.states, &state, sizeof(state));
	}
	TMT_BUFFER(encoded);
	TMT_BUFFER(manifest);
	uint8_t footer[TMT_ZT_FOOTER_MAX];
	link.last_number = 2;
	tmt_zt_link_encode(&link, &encoded);
	tmt_zt_add_manifest_with(&manifest, version->empty_manifest, TMT_ZT_HISTORY_KEY,
				 tmt_buffer_span(&encoded));
	tmt_buffer_resize(&file, tmt_round_up(file.len, ALIGNMENT));
	version->make_footer(footer, file.len + manifest.len, tmt_buffer_span(&manifest), file.len);
	tmt_buffer_add_span(&file, tmt_buffer_span(&manifest));
	tmt_buffer_add(&file, footer, version->footer_size);
	bundle_write(PATH, tmt_buffer_span(&file));
}

/* Whatever its states are, the file itself opens. */
static struct tmt_container *load(enum tmt_access access)
{
	struct tmt_error err;
	struct tmt_options options = tmt_options_default();
	struct tmt_container *container;
	options.cache_size = 0;
	options.access = access;
	PROMISE(tmt_container_load(PATH, &options, NULL, &container, &err) == 0);
	return container;
}

/* Returns how many named states can be read. */
static size_t explore_states(void)
{
	struct tmt_error err;
	TMT_AUTOUNLOAD struct tmt_container *container = load(TMT_READ_ONLY);
	TMT_CLEANUP(tmt_state_log_free) struct tmt_state_log log = { 0 };
	size_t count = 0;
	tmt_state_log_make(container, &log, &err);
	TMT_FOR_STATES(state, &log.history) {
		struct tmt_container *opened;
		if (tmt_state_container_open(container, state, log.history.size, &opened, &err) < 0)
			continue;
		explore_container(opened);
		tmt_state_container_free(opened);
		count += !tmt_state_is_automatic(state->name);
	}
	return count;
}

static void revert(void)
{
	struct tmt_error err;
	TMT_AUTOUNLOAD struct tmt_container *container = load(TMT_WRITE_OR_FAIL);
	TMT_BUFFER(chosen);
	bool has_changed;
	tmt_revert(container, "a", &chosen, &has_changed, &err);
}

static void compact(void)
{
	struct tmt_error err;
	TMT_AUTOUNLOAD struct tmt_container *container = load(TMT_WRITE_OR_FAIL);
	uint64_t size;
	tmt_compact(container->runtime, container->source, container->model, &size, &err);
}

bool fuzz_history(struct tmt_span input)
{
	if (input.len == 0)
		return false;
	write_file(memmem(input.bytes, input.len, "version", strlen("version")) ? &tmt_zt12 :
										  &tmt_zt2,
		   input);
	size_t named = explore_states();
	if (input.len % 2)
		revert();
	compact();
	PROMISE(explore_states() == named);
	bundle_clear();
	return true;
}
