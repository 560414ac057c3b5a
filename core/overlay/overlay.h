/* An overlay: changes to a model, its base, kept in a zTensor file of their own. */
#pragma once

#include "store/overlay/overlay.h"
#include "store/store.h"

/* Makes a merged overlay writable through `store`, which is that of its file. */
static inline int tmt_overlay_attach(struct tmt_overlay *overlay, struct tmt_store *store,
				     struct tmt_error *err)
{
	return tmt_store_cover(store, overlay, err);
}
