/* Changing a writable container. These calls go to its overlay if it has one, else to its store. */
#pragma once

#include "open/container.h"

/* Whether tmt_container_commit() takes a transaction that only patches the attributes. */
bool tmt_container_takes_attribute_patches(const struct tmt_container *container);

/* Starts the work that runs beside a mount: writing a killed mount's records into the manifest, and
 * hashing an overlay's base. That reads tensors, so call
 * it once the process is confined. Takes a read-only container too. */
void tmt_container_start_background(struct tmt_container *container);

/* Waits a few seconds at most for that work, then does tmt_store_finish(). */
int tmt_container_finish(struct tmt_container *container, struct tmt_error *err);
