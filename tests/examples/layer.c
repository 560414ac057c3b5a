/* Computes one layer of a model, y = max(0, W x + b), straight from a mapped .as/model.bin.
 *
 *     tensormount -o dtype=f32 model.zt mnt
 *     cc -I mnt/.as -o layer layer.c
 *     echo 0.5 -1 2 ... | ./layer mnt/.as/model.bin
 *
 * W and b are the tensors "fc.weight" and "fc.bias". x comes from stdin, and y goes to stdout. */
#include "model.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { OUTPUTS = TENSOR_FC_WEIGHT_DIM0, INPUTS = TENSOR_FC_WEIGHT_DIM1 };

static_assert(TENSOR_FC_WEIGHT_RANK == 2 && TENSOR_FC_BIAS_DIM0 == TENSOR_FC_WEIGHT_DIM0,
	      "the bias must have a value for each row of the weight");

/* Only the pages that are used are read, and decompressed or converted if they have to be. */
static const char *map_model(const char *path)
{
	struct stat status;
	int fd = open(path, O_RDONLY);
	if (fd < 0 || fstat(fd, &status) < 0) {
		perror(path);
		return NULL;
	}
	if (status.st_size != MODEL_SIZE) {
		fprintf(stderr, "%s: it is not the model that this program was built for\n", path);
		return NULL;
	}
	void *model = mmap(NULL, MODEL_SIZE, PROT_READ, MAP_PRIVATE, fd, 0);
	if (model == MAP_FAILED) {
		perror(path);
		return NULL;
	}
	return (const char *)model;
}

int main(int argc, char **argv)
{
	if (argc != 2) {
		fprintf(stderr, "usage: %s MODEL.bin <INPUT\n", argv[0]);
		return 2;
	}
	const char *model = map_model(argv[1]);
	if (!model)
		return 1;
	/* A tensor of a type that C lacks, such as bf16, has no _TYPE. -o dtype=f32 gives it one.
	 */
	const TENSOR_FC_WEIGHT_TYPE *weight =
		(const TENSOR_FC_WEIGHT_TYPE *)(model + TENSOR_FC_WEIGHT_OFFSET);
	const TENSOR_FC_BIAS_TYPE *bias =
		(const TENSOR_FC_BIAS_TYPE *)(model + TENSOR_FC_BIAS_OFFSET);

	static double x[INPUTS];
	for (size_t i = 0; i < INPUTS; i++)
		if (scanf("%lf", &x[i]) != 1) {
			fprintf(stderr, "the input must be %d numbers\n", INPUTS);
			return 1;
		}
	for (size_t row = 0; row < OUTPUTS; row++) {
		double y = bias[row];
		for (size_t i = 0; i < INPUTS; i++)
			y += weight[row * INPUTS + i] * x[i];
		printf("%.17g\n", y > 0 ? y : 0);
	}
	return 0;
}
