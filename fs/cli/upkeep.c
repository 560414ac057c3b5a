/* The commands compact and repair, which rewrite a zTensor file. */
#include "base/units.h"
#include "cli/command.h"
#include "edit/own_patches.h"
#include "open/load.h"
#include "source/url.h"
#include "store/compact.h"
#include "store/recover.h"

#include <stdio.h>

int command_compact(struct invocation *invocation, struct tmt_error *err)
{
	const char *path = invocation->operands[0];
	/* As it is stored, so that its side files are among its tensors. */
	TMT_AUTOUNLOAD struct tmt_container *container = NULL;
	invocation->options.access = TMT_WRITE_OR_FAIL;
	TMT_TRY(tmt_container_load(path, &invocation->options, NULL, &container, err));
	tmt_warn_of_problems(container->model, path);

	uint64_t size = 0, old_size = container->source->size;
	bool has_changed;
	int rc = tmt_apply_own_patches(container, &has_changed, err);
	if (rc == 0 && has_changed) {
		tmt_container_unload(TMT_TAKE(container));
		TMT_TRY(tmt_container_load(path, &invocation->options, NULL, &container, err));
	}
	if (rc == 0)
		rc = tmt_compact(container->runtime, container->source, container->model, &size,
				 err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", path);
	printf("%s: %s, was %s\n", path, TMT_SHOW_SIZE(size), TMT_SHOW_SIZE(old_size));
	return EXIT_SUCCESS;
}

static int repair(const char *path, struct tmt_runtime *runtime, struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	struct tmt_repair_report report = { 0 };
	TMT_TRY(tmt_container_lock(path, &source, err));
	int rc = tmt_repair(runtime, source, &report, err);
	const char *plural = report.tensors == 1 ? "" : "s";
	if (rc == 0 && report.cut_path)
		printf("%s: cut back to a whole state with %zu tensor%s; the %s cut off are in %s\n",
		       path, report.tensors, plural,
		       TMT_SHOW_SIZE(report.size_before - report.size_after), report.cut_path);
	else if (rc == 0 && report.records > 0)
		printf("%s: whole, with %zu tensor%s; its manifest now has the last %zu change%s\n",
		       path, report.tensors, plural, report.records,
		       report.records == 1 ? "" : "s");
	else if (rc == 0)
		printf("%s: whole, with %zu tensor%s; nothing to repair\n", path, report.tensors,
		       plural);
	free(report.cut_path);
	return rc;
}

int command_repair(struct invocation *invocation, struct tmt_error *err)
{
	struct tmt_runtime *runtime = tmt_runtime_new(invocation->options.cache_size);
	int rc = runtime ? repair(invocation->operands[0], runtime, err) : tmt_fail_memory(err);
	tmt_runtime_free(runtime);
	if (rc == 0)
		return EXIT_SUCCESS;
	TMT_BUFFER(name);
	return tmt_fail_in(err, rc, "%s", tmt_url_add_public(&name, invocation->operands[0]));
}
