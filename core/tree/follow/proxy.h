/* The nodes of a followed tree, each of which passes its calls on to a node of a state. */
#pragma once

#include "model/succession.h"
#include "tree/follow/state.h"

struct tmt_proxy_reader;

struct tmt_proxy {
	struct tmt_node node;
	struct tmt_entry shown; /* by the latest stat; guarded by the tree lock */

	/* Changed only by the thread that follows the file, while it has the bindings to itself. */
	struct tmt_state *state;
	struct tmt_node *inner; /* with a reference */
	bool keeps_times;	/* the node's own, rather than those of `inner` */
	/* It has lost its name to a longer file, which nobody had a reason to compare it with. */
	bool may_have_grown;

	/* A directory's. Under shared bindings they need the tree lock. */
	struct tmt_buffer children; /* struct tmt_proxy *, listed or not */
	uint64_t listed_state;	    /* the number of the state whose entries it has all of */

	/* A tensor file's. */
	pthread_mutex_t lock; /* for the next two */
	atomic_uint opens;
	struct tmt_proxy_reader *reader; /* while it is open */
	atomic_bool was_opened, has_grown;
	pthread_mutex_t check_lock;
	struct tmt_growth_check check;

	/* What a tensor file becomes in the next state. For the thread that follows the file. */
	struct {
		uint64_t state; /* its number */
		struct tmt_node *inner;
		enum tmt_succession succession;
	} next;
};

/* The root of a followed tree, which has what the whole tree shares. As the first node to be made,
 * it is the last to be freed. */
struct tmt_proxy_root {
	struct tmt_proxy proxy;
	/* Requests share this, and a change of state has it to itself. A read never takes it, since
	 * that change waits for the reads which hold pages of the kernel's cache. */
	pthread_rwlock_t bindings;
	struct tmt_state_list states;
	struct tmt_poller *poller; /* NULL unless it has been started */
};

static inline struct tmt_proxy_root *tmt_proxy_root_of(const struct tmt_tree *tree)
{
	return (struct tmt_proxy_root *)tree->root;
}

extern const struct tmt_node_kind tmt_proxy_root_kind;

static inline void tmt_bindings_unlock_at(pthread_rwlock_t **bindings)
{
	pthread_rwlock_unlock(*bindings);
}

/* Holds the bindings until the end of the enclosing block. `how` is rdlock or wrlock. */
#define TMT_BINDINGS_LOCKED(tree, how)                                                             \
	TMT_LOCK_RANK(TMT_RANK_MIRROR);                                                            \
	TMT_CLEANUP(tmt_bindings_unlock_at)                                                        \
	pthread_rwlock_t *bindings_ = &tmt_proxy_root_of(tree)->bindings;                          \
	pthread_rwlock_##how(bindings_)

/* The rest need the bindings to themselves, and no tree lock. Each takes references of its own. */

/* Binds a proxy to a node of a state, and lets go of the one before. */
void tmt_proxy_bind(struct tmt_proxy *proxy, struct tmt_state *state, struct tmt_node *inner);

/* The same for a tensor's file whose bytes have stayed or grown, so that its opens go on in the new
 * state. False without memory, and then nothing has changed. */
bool tmt_proxy_carry_over(struct tmt_proxy *proxy, struct tmt_state *state, struct tmt_node *inner,
			  enum tmt_succession succession);

/* Takes a proxy out of its directory, whose reference passes to the caller. Unless `inner` is NULL,
 * a new proxy for that gets its name and its place in the listing. Gives that one, or NULL. */
struct tmt_proxy *tmt_proxy_replace(struct tmt_proxy *proxy, struct tmt_state *state,
				    struct tmt_node *inner);
