#include "base/workspace.h"

#define MOST_KEPT (2 * TMT_MIB)
#define SIZE_STEP (16 * TMT_KIB)

struct workspace {
	void *bytes;
	size_t size;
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
	if (!workspace->bytes || workspace->size < size) {
		free(workspace->bytes);
		workspace->size = tmt_round_up(size + 1, SIZE_STEP);
		workspace->bytes = malloc(workspace->size);
	}
	return workspace->bytes;
}

void tmt_workspace_done(struct tmt_per_thread *workspaces)
{
	struct workspace *workspace = tmt_per_thread_get(workspaces);
	if (workspace && workspace->size > MOST_KEPT)
		free(TMT_TAKE(workspace->bytes));
}
