/* Reads the earlier states of a zTensor file; tensormount-history(7) defines the stored form.
 *
 * A state is an old manifest that still lies in the file. The root key TMT_ZT_HISTORY_KEY holds a
 * link: the states that one mount made or let go, and where the link before it lies. That is within
 * the manifest which the mount started from, so a manifest does not grow with the number of states.
 *
 * Other writers drop the key, or copy it blindly while they move the data. So whatever it points to
 * counts only if it has the recorded hash. */
#pragma once

#include "format/zt/zt.h"

#define TMT_ZT_HISTORY_KEY "tensormount.history"

/* Bytes in the file, with their XXH3-64. A length of 0 stands for none. */
struct tmt_zt_pointer {
	uint64_t offset, length, hash;
};

static inline struct tmt_zt_pointer tmt_zt_pointer_to(struct tmt_span bytes, uint64_t offset)
{
	return (struct tmt_zt_pointer){ offset, bytes.len, tmt_hash(bytes.bytes, bytes.len, 0) };
}

struct tmt_state {
	struct tmt_span name;
	int64_t time; /* when it was named; of an automatic one, when it was last changed */
	struct tmt_zt_pointer manifest;
};

/* Automatic states are called by numbers, which no other state may be. */
bool tmt_state_is_automatic(struct tmt_span name);

/* -EINVAL or -ENAMETOOLONG, with the reason, unless a user may give a state this name. */
int tmt_state_check_name(struct tmt_span name, struct tmt_error *err);

/* Start it zeroed. It borrows the names. */
struct tmt_zt_link {
	uint64_t last_number; /* of any automatic state so far */
	struct tmt_zt_pointer earlier;
	struct tmt_buffer states;  /* tmt_state, oldest first */
	struct tmt_buffer removed; /* tmt_span: states of earlier links that were let go */
};

void tmt_zt_link_free(struct tmt_zt_link *link);
#define TMT_ZT_LINK(name) TMT_CLEANUP(tmt_zt_link_free) struct tmt_zt_link name = { 0 }

/* Takes untrusted bytes, and borrows from them. */
int tmt_zt_link_decode(struct tmt_span bytes, struct tmt_zt_link *out, struct tmt_error *err);
void tmt_zt_link_encode(const struct tmt_zt_link *link, struct tmt_buffer *out);

/* Adds the file's newest link to `out`, and gives where it lies; nothing if it has no history. If
 * an append by another program has dropped the key, the link is that of the manifest before. */
int tmt_zt_link_find(const struct tmt_zt_file *file, struct tmt_buffer *out, uint64_t *offset,
		     struct tmt_error *err);

/* Start it zeroed. */
struct tmt_history {
	struct tmt_buffer states; /* tmt_state, oldest first */
	struct tmt_buffer gone;	  /* tmt_state: those whose bytes another program has dropped */
	bool is_cut_off;	  /* there were earlier links, which cannot be read */
	bool is_damaged;	  /* and no rewriting of the file explains that */
	uint64_t size;		  /* of the file, as far as states may lie in it */
	struct tmt_arena arena;
};

void tmt_history_free(struct tmt_history *history);
#define TMT_HISTORY(name) TMT_CLEANUP(tmt_history_free) struct tmt_history name = { 0 }

#define TMT_FOR_STATES(state, history) TMT_FOR_ITEMS(struct tmt_state, state, &(history)->states)

/* Lists the states that `link` leads to, in the file as it now has `size` bytes. `link` may be
 * empty. Reads each link, but hardly any manifest. Damage is no failure. */
int tmt_history_read(const struct tmt_zt_file *file, struct tmt_span link, uint64_t size,
		     struct tmt_history *out, struct tmt_error *err);

/* The same for the file as it was read. */
int tmt_history_of_file(const struct tmt_zt_file *file, struct tmt_history *out,
			struct tmt_error *err);

/* Logs which states another program has dropped, or damage has made unreachable. */
void tmt_history_warn_of_losses(const struct tmt_history *history, const char *path);

/* -ENOENT, with an explanation, if there is none of this name. */
int tmt_history_find(const struct tmt_history *history, struct tmt_span name,
		     const struct tmt_state **out, struct tmt_error *err);

/* The model of a state as it is stored: side files are among its tensors, and parts in shards have
 * no source. No part of it may grow in place. `size` is the history's. */
int tmt_state_read(const struct tmt_zt_file *file, const struct tmt_state *state, uint64_t size,
		   struct tmt_model **out, struct tmt_error *err);
