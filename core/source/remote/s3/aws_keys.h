/* Keeps AWS keys fresh for as long as a mount lasts. Thread-safe.
 *
 * Keys from a program (credential_process, or the AWS CLI) say when they expire, and are renewed
 * ahead of that while the old ones are still in use. Keys from a file do not, so the file is read
 * again when the server refuses them. Keys never come from any other source than at the start. */
#pragma once

#include "source/remote/s3/aws_settings.h"

#include <stdatomic.h>

struct tmt_aws_keyring;

/* Leaves `*out` NULL if requests go unsigned. `profile` must outlive the keyring. It may fork a
 * runner, so call it before the process is confined. */
int tmt_aws_keyring_new(const struct tmt_aws_profile *profile,
			const struct tmt_aws_settings *settings, struct tmt_aws_keyring **out,
			struct tmt_error *err);
void tmt_aws_keyring_free(struct tmt_aws_keyring *keyring); /* takes NULL too */

/* Copies the present keys into `arena`. If they have expired it waits for new ones, and may then
 * fail as tmt_pause() does. */
int tmt_aws_keyring_get(struct tmt_aws_keyring *keyring, const atomic_bool *cancelled,
			struct tmt_arena *arena, struct tmt_aws_keys *out, struct tmt_error *err);

/* Call it when the server has refused a request; `is_blamed` if it says that the keys are why.
 * Returns 1 if there are new keys, 0 if not, or a negative errno. May wait as the call above does.
 */
int tmt_aws_keyring_replace(struct tmt_aws_keyring *keyring, const struct tmt_aws_keys *refused,
			    bool is_blamed, const atomic_bool *cancelled, struct tmt_error *err);
