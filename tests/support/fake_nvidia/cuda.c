/* Stands in for libcuda.so.1: the calls that the scripts make, with cuda.h's signatures, on host memory. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NO_DEVICE = 100, INVALID_CONTEXT = 201, CAPTURE_UNSUPPORTED = 900 };
static int active;

static int sm(void) { return atoi(getenv("FAKE_SM") ? getenv("FAKE_SM") : "0"); }

int cuInit(unsigned flags) { return sm() ? SUCCESS : NO_DEVICE; }
int cuGetErrorString(int error, const char **text) {
  *text = error == NO_DEVICE ? "no CUDA-capable device is detected" : "invalid device context";
  return SUCCESS;
}
int cuDeviceGet(int *device, int ordinal) { return *device = 0; }
int cuDeviceGetName(char *name, int length, int device) { return snprintf(name, length, "Fake GPU") < 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = attribute == 75 ? sm() / 10 : attribute == 76 ? sm() % 10 : -1;
  return SUCCESS;
}
int cuDevicePrimaryCtxRetain(void **context, int device) { return !(*context = &active); }
int cuCtxSetCurrent(void *context) { return !(active = context == &active); }
int cuStreamCreate(void **stream, unsigned flags) { return active ? !(*stream = &active) : INVALID_CONTEXT; }
int cuStreamSynchronize(void *stream) { return stream != &active; }
int cuMemAlloc_v2(uint64_t *address, size_t size) { return !size || !(*address = (uint64_t)malloc(size)); }
int cuMemFree_v2(uint64_t address) { return free((void *)address), SUCCESS; }
int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size) { return !memcpy((void *)to, from, size); }
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size) { return !memcpy(to, (void *)from, size); }
int cuMemAllocHost_v2(void **address, size_t size) { return !size || !(*address = malloc(size)); }
int cuMemFreeHost(void *address) { return free(address), SUCCESS; }
int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, void *stream) { return !memcpy((void *)to, from, size); }
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, void *stream) { return !memcpy(to, (void *)from, size); }
int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t size, void *stream) { return !memcpy((void *)to, (void *)from, size); }
int cuEventCreate(void **event, unsigned flags) { return active ? !(*event = &active) : INVALID_CONTEXT; }
int cuEventRecord(void *event, void *stream) { return event != &active || stream != &active; }
int cuEventSynchronize(void *event) { return event != &active; }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { return event != &active || stream != &active; }
int cuStreamBeginCapture_v2(void *stream, int mode) { return CAPTURE_UNSUPPORTED; }
