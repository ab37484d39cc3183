/* Calls every function of the first release's C interface. It is compiled and linked against that
 * release, and then run on this one. It prints the ABI version of the library that it got. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weir/weir.h>

#define REQUIRE(condition) require(condition, #condition)
#define SUCCEEDS(call) require((call) == WEIR_SUCCESS, #call)

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "failed: %s. The last error: %s\n", what, weir_last_error());
  exit(1);
}

static void count_error(const char* message, void* count) { *(int*)count += message[0] != '\0'; }

static weir_statistics statistics_of(const weir_resource* resource) {
  struct {
    weir_statistics fields;
    size_t after;
  } result = {{0}, 7};
  SUCCEEDS(weir_get_statistics(resource, &result.fields, sizeof result.fields));
  REQUIRE(result.after == 7);
  return result.fields;
}

static void use_host_memory(void) {
  weir_resource* host = NULL;
  void* block = NULL;
  void* refused = NULL;
  int errors = 0;
  REQUIRE(weir_resource_create("no-such-kind", &host) == WEIR_ERROR_INVALID_ARGUMENT);
  REQUIRE(strstr(weir_last_error(), "no-such-kind") != NULL);
  SUCCEEDS(weir_resource_create("host,limit=8MiB", &host));
  SUCCEEDS(weir_allocate(host, 1000, WEIR_NO_STREAM, 4096, &block));
  REQUIRE((uintptr_t)block % 4096 == 0);
  REQUIRE(statistics_of(host).live_bytes == 1000 && statistics_of(host).limit == 8 << 20);
  REQUIRE(weir_allocate(host, 9 << 20, WEIR_NO_STREAM, 0, &refused) == WEIR_ERROR_OUT_OF_MEMORY);

  SUCCEEDS(weir_set_error_handler(count_error, &errors));
  weir_deallocate(host, block, WEIR_NO_STREAM);
  weir_deallocate(host, block, WEIR_NO_STREAM);
  REQUIRE(errors == 1);
  SUCCEEDS(weir_set_error_handler(NULL, NULL));
  SUCCEEDS(weir_trim(host, 0));
  SUCCEEDS(weir_reset_peaks(host));
  REQUIRE(statistics_of(host).peak_held_bytes == 0);
  weir_resource_destroy(host);
}

static void find_an_overrun(void) {
  weir_resource* checked = NULL;
  void* block = NULL;
  size_t found = 0;
  int errors = 0;
  SUCCEEDS(weir_set_error_handler(count_error, &errors));
  SUCCEEDS(weir_resource_create("host,check=true", &checked));
  SUCCEEDS(weir_scope_push("owner"));
  SUCCEEDS(weir_allocate(checked, 100, WEIR_NO_STREAM, 0, &block));
  SUCCEEDS(weir_scope_pop());
  ((char*)block)[100] = 1;
  SUCCEEDS(weir_check_memory(&found));
  REQUIRE(found == 1);
  SUCCEEDS(weir_report_leaks(&found));
  REQUIRE(found == 1 && errors >= 2);
  weir_deallocate(checked, block, WEIR_NO_STREAM);
  weir_resource_destroy(checked);
  SUCCEEDS(weir_set_error_handler(NULL, NULL));
}

static void use_the_default(void) {
  weir_resource* memory = NULL;
  weir_resource* other = NULL;
  void* ordered = weir_malloc(3 << 20, 0, NULL);
  void* plain = weir_malloc_sync(2000);
  void* hosted = weir_malloc_sync_on(NULL, 500, 0);
  SUCCEEDS(weir_default_resource(0, &memory));
  REQUIRE(statistics_of(memory).live_bytes == (3 << 20) + 2500);
  SUCCEEDS(weir_resource_create("device-pool", &other));
  SUCCEEDS(weir_set_default_resource(0, other));
  SUCCEEDS(weir_use_on(ordered, NULL));
  weir_free(ordered, 0, 0, NULL);
  weir_free_sync(plain);
  weir_free_sync_on(NULL, hosted, 0);
  SUCCEEDS(weir_reclaim(memory));
  REQUIRE(statistics_of(memory).live_bytes == 0);
  weir_resource_destroy(other);
  weir_resource_destroy(memory);
}

int main(void) {
  use_host_memory();
  find_an_overrun();
  use_the_default();
  printf("%d\n", weir_abi_version());
  return 0;
}
