#include <weir/weir.h>

int main(void) {
  weir_resource* host = NULL;
  void* block = NULL;
  weir_statistics statistics;
  if (weir_resource_create("host", &host) != WEIR_SUCCESS) return 1;
  if (weir_allocate(host, 1000, WEIR_NO_STREAM, 0, &block) != WEIR_SUCCESS) return 1;
  if (weir_get_statistics(host, &statistics, sizeof statistics) != WEIR_SUCCESS) return 1;
  weir_deallocate(host, block, WEIR_NO_STREAM);
  weir_resource_destroy(host);
  return statistics.live_bytes == 1000 ? 0 : 1;
}
