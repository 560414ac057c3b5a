#include "open/states.h"

#include "open/overlay.h"
#include "store/history_writer.h"

const struct tmt_zt_file *tmt_states_file(const struct tmt_container *container)
{
	const struct tmt_container *holder =
		container->overlay ? container->overlay->file : container;
	const struct tmt_zt_file *file = (holder->present ?: holder->model)->zt;
	return file && file->version ? file : NULL;
}

static int add_newest_link(struct tmt_store *store, struct tmt_buffer *out, struct tmt_error *err)
{
	TMT_STORE_LOCKED(store);
	return tmt_history_writer_add_link(tmt_store_history(store), out, err);
}

int tmt_states_list(const struct tmt_container *container, struct tmt_history *out,
		    struct tmt_error *err)
{
	const struct tmt_zt_file *file = tmt_states_file(container);
	if (!file)
		return 0;
	if (!container->store)
		return tmt_history_of_file(file, out, err);
	TMT_BUFFER(link);
	TMT_TRY(add_newest_link(container->store, &link, err));
	uint64_t size = tmt_max(file->size,
				tmt_store_data_end(container->store) + file->version->footer_size);
	return tmt_history_read(file, tmt_buffer_span(&link), size, out, err);
}

uint64_t tmt_states_generation(const struct tmt_container *container)
{
	return container->store ?
		       tmt_history_writer_generation(tmt_store_history(container->store)) :
		       0;
}

int tmt_states_check_name(const struct tmt_container *container, struct tmt_span name,
			  struct tmt_error *err)
{
	TMT_HISTORY(history);
	TMT_TRY(tmt_state_check_name(name, err));
	TMT_TRY(tmt_states_list(container, &history, err));
	TMT_FOR_STATES(state, &history)
		if (tmt_span_equal(state->name, name))
			return tmt_fail(err, EEXIST, "it has a state '%s' already", TMT_SHOW(name));
	return 0;
}

static void set_request(struct tmt_store *store, struct tmt_history_request request)
{
	TMT_STORE_LOCKED(store);
	*tmt_history_writer_request(tmt_store_history(store)) = request;
}

/* Does nothing if another commit has carried the request out. */
static int commit_request(struct tmt_store *store, struct tmt_error *err)
{
	TMT_STORE_LOCKED(store);
	TMT_TRY(tmt_store_begin(store, err));
	return tmt_store_commit_edits(store, &(struct tmt_transaction){ 0 }, 0, err);
}

static int commit_with(struct tmt_container *container, const struct tmt_transaction *transaction,
		       struct tmt_history_request request, struct tmt_error *err)
{
	set_request(container->store, request);
	int rc = transaction ? tmt_container_commit(container, transaction, err) : 0;
	if (rc == 0)
		rc = commit_request(container->store, err);
	set_request(container->store, (struct tmt_history_request){ 0 });
	return rc;
}

int tmt_states_keep(struct tmt_container *container, const struct tmt_transaction *transaction,
		    struct tmt_span name, struct tmt_error *err)
{
	TMT_TRY(tmt_states_check_name(container, name, err));
	return commit_with(container, transaction, (struct tmt_history_request){ .keep_as = name },
			   err);
}

int tmt_states_remove(struct tmt_container *container, struct tmt_span name, struct tmt_error *err)
{
	TMT_HISTORY(history);
	const struct tmt_state *state;
	TMT_TRY(tmt_states_list(container, &history, err));
	TMT_TRY(tmt_history_find(&history, name, &state, err));
	return commit_with(container, NULL, (struct tmt_history_request){ .remove = name }, err);
}
