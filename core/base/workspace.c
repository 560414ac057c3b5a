#include "base/workspace.h"

#define MOST_KEPT (2 * TMT_MIB)
#define SIZE_STEP (16 * TMT_KIB)
/* On AMD's Zen, the kernel copies from a page five times as slowly to just past a page's start. */
#define ALIGNMENT (4 * TMT_KIB)

struct workspace {
	void *bytes;
	size_t size;
	bool is_lent;
};

void *tmt_workspace_make(void)
{
	return calloc(1, sizeof(struct workspace));
}

void tmt_workspace_destroy(void *workspace)
{
	free(((struct workspace *)workspace)->bytes);
	free(workspace);
}

void *tmt_workspace_get(struct tmt_per_thread *workspaces, size_t size)
{
	struct workspace *workspace = tmt_per_thread_get(workspaces);
	if (!workspace)
		return NULL;
	if (workspace->is_lent)
		return malloc(size + 1);
	if (!workspace->bytes || workspace->size < size) {
		free(workspace->bytes);
		workspace->size = tmt_round_up(size + 1, SIZE_STEP);
		workspace->bytes = aligned_alloc(ALIGNMENT, workspace->size);
	}
	workspace->is_lent = workspace->bytes;
	return workspace->bytes;
}

void tmt_workspace_done(struct tmt_per_thread *workspaces, void *bytes)
{
	struct workspace *workspace = bytes ? tmt_per_thread_get(workspaces) : NULL;
	if (!workspace || bytes != workspace->bytes) {
		free(bytes);
		return;
	}
	workspace->is_lent = false;
	if (workspace->size > MOST_KEPT)
		free(TMT_TAKE(workspace->bytes));
}
