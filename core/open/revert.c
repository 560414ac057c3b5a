#include "open/revert.h"

#include "overlay/state_base.h"

static int choose_state(const struct tmt_history *history, const char *name,
			const struct tmt_state **out, struct tmt_error *err)
{
	if (name)
		return tmt_history_find(history, tmt_span_of(name), out, err);
	*out = NULL;
	TMT_FOR_STATES(state, history)
		if (tmt_state_is_automatic(state->name))
			*out = state;
	if (*out)
		return 0;
	if (history->states.len > 0)
		return tmt_fail(err, ENOENT,
				"it has no automatic state; name one that 'tensormount log' lists");
	return tmt_fail(err, ENOENT, "%s",
			history->gone.len > 0 || history->is_cut_off ?
				"its states are gone: another program has rewritten the file" :
				"it has no earlier state");
}

/* A manifest names its shards once, and an edit keeps that list. */
static int check_shards(const struct tmt_zt_file *state, const struct tmt_zt_file *present,
			struct tmt_error *err)
{
	size_t match = 0, count = present->shard_count;
	TMT_FOR_EACH(shard, state->shards, state->shard_count) {
		while (match < count && !tmt_span_equal(present->shards[match].name, shard->name))
			match++;
		if (match == count || !tmt_span_equal(present->shards[match].digest, shard->digest))
			return tmt_fail(err, EINVAL,
					"that state needs shard '%s', which the file no longer has",
					TMT_SHOW(shard->name));
	}
	return 0;
}

static int compare_keys(const void *left, const void *right)
{
	return tmt_span_compare(((const struct tmt_tensor *)left)->key,
				((const struct tmt_tensor *)right)->key);
}

/* A digest alone is not trusted to say that two tensors are equal. */
static int are_stored_alike(const struct tmt_zt_version *version, const struct tmt_tensor *a,
			    const struct tmt_tensor *b, bool *out, struct tmt_error *err)
{
	TMT_BUFFER(left);
	TMT_BUFFER(right);
	version->add_object(&left, a);
	version->add_object(&right, b);
	*out = a->inferred_axis == b->inferred_axis &&
	       tmt_span_equal(tmt_buffer_span(&left), tmt_buffer_span(&right));
	return left.failed || right.failed ? tmt_fail_memory(err) : 0;
}

/* Either tensor may be NULL. */
static int add_change(struct tmt_transaction *transaction, const struct tmt_zt_version *version,
		      const struct tmt_tensor *present, const struct tmt_tensor *earlier,
		      struct tmt_error *err)
{
	bool is_same = false;
	if (present && earlier)
		TMT_TRY(are_stored_alike(version, present, earlier, &is_same, err));
	if (is_same)
		return 0;
	struct tmt_tensor *copy = earlier ? tmt_tensor_copy(earlier) : NULL;
	if (earlier && !copy)
		return tmt_fail_memory(err);
	/* With its old time, make and rsync could take it for unchanged. */
	if (copy)
		tmt_tensor_set_time(copy, tmt_time_now());
	int rc = tmt_transaction_add(transaction, (struct tmt_change){ present, copy }, err);
	tmt_tensor_unref(copy);
	return rc;
}

static int add_changes(struct tmt_transaction *transaction, struct tmt_model *present,
		       struct tmt_model *earlier, struct tmt_error *err)
{
	tmt_buffer_sort(&present->tensors, sizeof(struct tmt_tensor), compare_keys);
	tmt_buffer_sort(&earlier->tensors, sizeof(struct tmt_tensor), compare_keys);
	for (size_t i = 0, j = 0; i < tmt_model_count(present) || j < tmt_model_count(earlier);) {
		int order = i == tmt_model_count(present) ? 1 :
			    j == tmt_model_count(earlier) ? -1 :
							    compare_keys(tmt_model_at(present, i),
									 tmt_model_at(earlier, j));
		const struct tmt_tensor *from = order <= 0 ? tmt_model_at(present, i++) : NULL;
		const struct tmt_tensor *to = order >= 0 ? tmt_model_at(earlier, j++) : NULL;
		TMT_TRY(add_change(transaction, present->zt->version, from, to, err));
	}
	if (tmt_cbor_count(present->attributes) + tmt_cbor_count(earlier->attributes) == 0 ||
	    tmt_span_equal(present->attributes, earlier->attributes))
		return 0;
	return tmt_transaction_set_attributes(
		transaction, earlier->attributes.bytes ? earlier->attributes : TMT_SPAN("\xa0"),
		err);
}

int tmt_revert(struct tmt_container *container, const char *name, struct tmt_buffer *chosen,
	       bool *has_changed, struct tmt_error *err)
{
	struct tmt_model *present = container->model;
	struct tmt_span base = tmt_overlay_recorded_base(present);
	const struct tmt_state *state;
	TMT_HISTORY(history);
	TMT_AUTOMODEL struct tmt_model *earlier = NULL;
	TMT_TRANSACTION(transaction);
	TMT_TRY(tmt_states_list(container, &history, err));
	TMT_TRY(choose_state(&history, name, &state, err));
	tmt_buffer_add_span(chosen, state->name);
	TMT_TRY(tmt_buffer_check(chosen, err));
	TMT_TRY(tmt_state_read(present->zt, state, history.size, &earlier, err));
	TMT_TRY(check_shards(earlier->zt, present->zt, err));
	TMT_TRY(tmt_overlay_update_state_base(earlier, base, base, err));
	TMT_TRY(tmt_overlay_bind_empty_state(earlier, present, err));
	TMT_TRY(add_changes(&transaction, present, earlier, err));

	*has_changed = tmt_transaction_count(&transaction) > 0 || transaction.attributes.map.bytes;
	int rc = *has_changed ? tmt_store_commit(container->store, &transaction, err) : 0;
	/* After a failure this cuts off the room that was made. */
	struct tmt_error ignored;
	int finished = tmt_store_finish(container->store, rc < 0 ? &ignored : err);
	return rc ?: finished;
}
