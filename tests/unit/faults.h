/* The linker sends core's writes, syncs and allocations here. Syncs are never really made. */
#pragma once

#include "base/buffer.h"

enum fault_kind { FAULT_WRITE, FAULT_SYNC, FAULT_ALLOCATION, FAULT_KINDS };

/* Makes call number `nth` of a kind fail, counting from 1; with `onwards`, all later ones too. A
 * write that fails has first written half of its whole sectors. */
void faults_arm(enum fault_kind kind, unsigned nth, bool onwards);
void faults_disarm(void);
bool faults_fired(void);
bool faults_hit_a_sync(void); /* or a write that includes one */

/* While paused, calls are neither counted, failed nor recorded. */
void faults_pause(bool paused);

struct disk_event {
	enum { EVENT_WRITE, EVENT_DURABLE_WRITE, EVENT_PUNCH, EVENT_TRUNCATE, EVENT_SYNC } kind;
	uint64_t offset, len; /* for a truncation, the offset is the new size */
	char *bytes;
};

/* Adds what happens to any named file to `events`, a buffer of disk_event, until called with NULL.
 */
void faults_record(struct tmt_buffer *events);
size_t faults_recorded(void);
void faults_free_events(struct tmt_buffer *events);
