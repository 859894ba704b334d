// One process serves one call, so that nothing a kernel does can harm the caller.
//
// Standard input holds the number of buffers, and then for each a Buffer and, if it is an input or a constant,
// its bytes. Standard output gets "+" and the bytes of the outputs and of the fault, or else "-" and a report.
#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checker.h"

namespace __emulator {

struct Buffer {
  int64_t kind, size, item_size;
  char name[128];
};

static FILE *answer;
static char report[2048];
Gravity suspected;

Text format(const char *pattern, ...) {
  Text text;
  va_list arguments;
  va_start(arguments, pattern);
  vsnprintf(text.chars, sizeof text.chars, pattern, arguments);
  va_end(arguments);
  return text;
}

Text line(Code code) { return format("\1%x\1", code << 2); }

static void write_report(const char *fault, const char *pattern, va_list arguments) {
  int used = snprintf(report, 512, "%s in kernel '%.400s': ", fault, kernel_name);
  vsnprintf(report + used, sizeof report - used, pattern, arguments);
}

[[noreturn]] static void send_report() {
  fprintf(answer, "-%s.", report);
  fflush(nullptr);
  _exit(0);
}

void suspect(Gravity gravity, const char *fault, const char *pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  if (gravity > suspected) suspected = gravity, write_report(fault, pattern, arguments);
  va_end(arguments);
}

void settle(Gravity least) {
  if (suspected >= least) send_report();
}

void fail(const char *fault, const char *pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  if (!suspected) write_report(fault, pattern, arguments);
  va_end(arguments);
  send_report();
}

void *zeroed(size_t bytes) {
  void *memory = calloc(bytes, 1);
  if (!memory) fail("limit", "there is no memory for %zu more bytes of the checker's records", bytes);
  return memory;
}

static void crashed(int signal) {
  Thread *thread = current;
  fail("crash", "%s got the signal \"%s\". A local array may have overflowed, or be larger than 512 KiB",
       thread ? who().chars : "the entry", strsignal(signal));
}

static void catch_crashes() {
  static char space[1 << 16];
  stack_t stack = {space, 0, sizeof space};
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_handler = crashed, action.sa_flags = SA_ONSTACK | SA_RESETHAND;
  for (int signal : (int[]){SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP}) sigaction(signal, &action, nullptr);
}

// The identifier that ends at `end` in a mangled name, where its length stands before it.
static Text identifier(const char *symbol, const char *end) {
  for (const char *start = end - 1; start > symbol; start--) {
    Text length = format("%d", int(end - start));
    size_t digits = strlen(length.chars);
    if (size_t(start - symbol) >= digits && !strncmp(start - digits, length.chars, digits) && *start > '9')
      return format("%.*s", int(end - start), start);
  }
  return format("%s", symbol);
}

// The text's __shared__ arrays and __device__ variables, from this executable's own symbols.
static void add_variables(const char *executable) {
  struct stat status;
  int file = open(executable, O_RDONLY);
  if (file < 0 || fstat(file, &status)) fail("limit", "the checker cannot read its own executable");
  char *image = (char *)mmap(0, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  const Elf64_Ehdr *head = (Elf64_Ehdr *)image;
  const Elf64_Shdr *sections = (Elf64_Shdr *)(image + head->e_shoff);
  for (const Elf64_Shdr *table = sections; table < sections + head->e_shnum; table++) {
    if (table->sh_type != SHT_SYMTAB) continue;
    const Elf64_Sym *symbols = (Elf64_Sym *)(image + table->sh_offset);
    for (const Elf64_Sym *symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol; symbol++) {
      const char *name = image + sections[table->sh_link].sh_offset + symbol->st_name;
      char *start = __executable_start + symbol->st_value;
      bool writable = ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT && symbol->st_size && start >= __data_start;
      if (!writable || strstr(name, "__emulator") || strpbrk(name, "@.")) continue;
      const char *tag = strstr(name, "B6shared");
      Text plain = name[0] == '_' ? identifier(name, tag ? tag : name + strlen(name)) : format("%s", name);
      Text label = format("%s '%s'", tag ? "the shared array" : "the variable", plain.chars);
      add_region(tag ? SHARED : VARIABLE, strdup(label.chars), start, symbol->st_size, 1);
    }
  }
}

static void receive(void *to, size_t bytes) {
  if (fread(to, 1, bytes, stdin) != bytes) _exit(1);
}

// Buffers lie 64 GiB apart where the system allows it, so that no 32-bit index leads from one into another.
static char *add_buffer(const Buffer &buffer, size_t number) {
  char *wish = (char *)((number + 16) << 36);
  size_t padded = buffer.size + 4096;
  char *start = (char *)mmap(wish, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail("limit", "there is no memory for %s", buffer.name);
  if (buffer.kind == INPUT || buffer.kind == CONSTANT) receive(start, buffer.size);
  if (buffer.kind == OUTPUT) memset(start, 0x7f, buffer.size);  // what is never written stands out
  add_region(Kind(buffer.kind), buffer.name, start, buffer.size, buffer.item_size);
  return start;
}

}  // namespace __emulator

int main(int, char **arguments) {
  using namespace __emulator;
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // an endless kernel does not outlive its caller
  answer = fdopen(dup(STDOUT_FILENO), "w");
  dup2(STDERR_FILENO, STDOUT_FILENO);  // for a kernel's printf
  catch_crashes();
  add_variables(arguments[0]);

  int64_t count;
  receive(&count, sizeof count);
  Buffer *buffers = (Buffer *)zeroed(count * sizeof(Buffer));
  void **starts = (void **)zeroed(count * sizeof(void *));
  for (int64_t at = 0; at < count; at++) {
    receive(buffers + at, sizeof(Buffer));
    starts[at] = add_buffer(buffers[at], at);
  }
  enter(starts);
  fputc('+', answer);
  for (int64_t at = 0; at < count; at++)
    if (buffers[at].kind == OUTPUT || buffers[at].kind == FAULT) fwrite(starts[at], 1, buffers[at].size, answer);
  return fflush(nullptr) != 0;
}
