#include "buffers/sharing/socket.hpp"

#include <absl/strings/str_cat.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <mutex>
#include <set>
#include <thread>

#include <weir/runtime/error.hpp>

#include "pools/pages/linux_memory.hpp"
#include "runtime/support/report.hpp"

// The headers of glibc 2.28 are older than this call. It has one number on every architecture.
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

namespace weir::detail {
namespace {

struct OpenFiles {
  static OpenFiles& get() {
    static auto* const files = new OpenFiles;
    return *files;
  }

  OpenFiles() {
    pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); },
                   [] {
                     for (const int descriptor : get().descriptors) close(descriptor);
                     get().descriptors.clear();
                     get().mutex.unlock();
                   });
  }

  std::mutex mutex;
  std::set<int> descriptors;
};

struct SocketName {
  explicit SocketName(const Id& id) {
    std::string name{"\0weir-", 6};
    for (const std::uint8_t byte : id) absl::StrAppend(&name, absl::Hex{byte, absl::kZeroPad2});
    name.copy(address.sun_path, name.size());
    size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t size = 0;
};

/// A message with room for its files, as the system calls take it.
struct Envelope {
  explicit Envelope(const Message& contents = {}) : message{contents} {}
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

  Message message;
  iovec part{&message, sizeof message};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(Message::most_files * sizeof(int))> control{};
  msghdr header{.msg_iov = &part,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

OpenFile new_socket(int flags) {
  OpenFile file{[flags] { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0); }};
  if (file.get() < 0) throw_system_error("socket");
  return file;
}

ucred peer_of(const OpenFile& socket) {
  ucred peer{.uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

}  // namespace

OpenFile::OpenFile(const std::function<int()>& open) {
  OpenFiles& files = OpenFiles::get();
  const std::lock_guard lock{files.mutex};
  descriptor_ = open();
  if (descriptor_ >= 0) files.descriptors.insert(descriptor_);
}

OpenFile::~OpenFile() {
  if (descriptor_ < 0 || !fork_guard_.is_this_process()) return;
  OpenFiles& files = OpenFiles::get();
  const std::lock_guard lock{files.mutex};
  files.descriptors.erase(descriptor_);
  close(descriptor_);
}

bool OpenFile::await(int milliseconds) const noexcept {
  using std::chrono::steady_clock;
  const auto end = steady_clock::now() + std::chrono::milliseconds{milliseconds};
  pollfd entry{.fd = descriptor_, .events = POLLIN};
  for (;;) {
    const int count = ::poll(&entry, 1, milliseconds);
    if (count >= 0) return count > 0;
    if (milliseconds < 0) continue;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - steady_clock::now());
    milliseconds = std::max(0, static_cast<int>(left.count()));
  }
}

Socket Socket::listen(const Id& name) {
  OpenFile file = new_socket(SOCK_NONBLOCK);
  const SocketName address{name};
  if (bind(file.get(), address.get(), address.size) != 0) throw_system_error("bind");
  if (::listen(file.get(), SOMAXCONN) != 0) throw_system_error("listen");
  return Socket{std::move(file)};
}

Socket Socket::connect(const Id& name) {
  OpenFile file = new_socket(0);
  const timeval patience{.tv_sec = patience_ms / 1000};
  setsockopt(file.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  const SocketName address{name};
  if (TEMP_FAILURE_RETRY(::connect(file.get(), address.get(), address.size)) != 0) {
    if (errno != ECONNREFUSED) throw_system_error("connect");
    throw Error{
        "cannot import: the exporter is gone, or is on another machine or in another network "
        "namespace. Keep it running until the import is made"};
  }
  Socket socket{std::move(file)};
  socket.require_same_user();
  return socket;
}

void Socket::require_same_user() const {
  if (const uid_t user = peer_of(file_).uid; user != geteuid()) {
    throw NotSupported{absl::StrCat("cannot import: the exporter runs as user ", user,
                                    " and this process as ", geteuid(),
                                    ". Run both as the same user")};
  }
}

std::optional<Socket> Socket::accept() const {
  if (!file_.await(-1)) return {};
  OpenFile file{[this] { return accept4(file_.get(), nullptr, nullptr, SOCK_CLOEXEC); }};
  // The connection stays queued, so trying again at once would spin.
  if (file.get() < 0) std::this_thread::sleep_for(std::chrono::milliseconds{10});
  if (file.get() < 0 || peer_of(file).uid != geteuid()) return {};
  return Socket{std::move(file)};
}

bool Socket::send(const Message& message, std::span<const OpenFile> files) const noexcept {
  Envelope envelope{message};
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(files.size() * sizeof(int));
  for (std::size_t i = 0; i < files.size(); ++i) {
    const int descriptor = files[i].get();
    std::memcpy(CMSG_DATA(rights) + i * sizeof descriptor, &descriptor, sizeof descriptor);
  }
  envelope.header.msg_controllen = files.empty() ? 0 : CMSG_SPACE(files.size() * sizeof(int));
  return sendmsg(file_.get(), &envelope.header, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

std::optional<Message> Socket::receive(int milliseconds, std::vector<OpenFile>* files) const {
  if (!file_.await(milliseconds)) return {};
  Envelope envelope;
  // With no room for them, the kernel closes files that nobody asked for.
  if (files == nullptr) envelope.header.msg_controllen = 0;
  const auto read = [&] {
    return recvmsg(file_.get(), &envelope.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  };
  ssize_t size = read();
  // A peer that left something unread causes this once, ahead of its last messages.
  if (size < 0 && errno == ECONNRESET) size = read();
  if (size <= 0) return {};
  if (files != nullptr) {
    files->clear();
    cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
    const std::size_t bytes = rights != nullptr ? rights->cmsg_len - CMSG_LEN(0) : 0;
    for (std::size_t at = 0; at < bytes; at += sizeof(int)) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(rights) + at, sizeof descriptor);
      files->emplace_back(descriptor);
    }
    if ((envelope.header.msg_flags & MSG_CTRUNC) != 0) {
      throw Error{"cannot import: this process has no file descriptors left. Raise `ulimit -n`"};
    }
  }
  if (size != sizeof(Message) || (envelope.header.msg_flags & MSG_TRUNC) != 0) return {};
  return envelope.message;
}

void Socket::outlive_peer() const {
  const pid_t peer = peer_of(file_).pid;
  bool is_gone = false;
  const OpenFile process{[&] {
    const auto descriptor = static_cast<int>(syscall(SYS_pidfd_open, peer, 0));
    is_gone = descriptor < 0 && errno == ESRCH;
    return descriptor;
  }};
  // One that called exec never ends. One that cannot be watched gets a second.
  if (!is_gone) std::ignore = process.await(process.get() >= 0 ? 60'000 : 1000);
}

Channel::Channel(Socket socket)
    : socket_{std::move(socket)}, wake_up_{[] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }} {
  if (wake_up_.get() < 0) throw_system_error("eventfd");
}

void Channel::post(const Message& message) noexcept {
  reporting([&] {
    const std::lock_guard lock{mutex_};
    if (backlog_.empty() && (socket_.send(message) || errno == EPIPE)) return;
    backlog_.push_back(message);
    if (backlog_.size() == 1) eventfd_write(wake_up_.get(), 1);
  });
}

bool Channel::send_backlog() {
  const std::lock_guard lock{mutex_};
  while (!backlog_.empty() && socket_.send(backlog_.front())) backlog_.pop_front();
  return !backlog_.empty();
}

std::optional<Message> Channel::receive() {
  for (;;) {
    const auto events = static_cast<short>(send_backlog() ? POLLIN | POLLOUT : POLLIN);
    std::array<pollfd, 2> files{{{socket_.file_.get(), events}, {wake_up_.get(), POLLIN}}};
    if (::poll(files.data(), files.size(), -1) < 0) continue;
    if (eventfd_t count = 0; files[1].revents != 0) eventfd_read(wake_up_.get(), &count);
    if ((files[0].revents & ~POLLOUT) != 0) return socket_.receive(0);
  }
}

Id random_id() {
  Id id{};
  if (TEMP_FAILURE_RETRY(getrandom(id.data(), id.size(), 0)) != std::ssize(id))
    throw_system_error("getrandom");
  return id;
}

}  // namespace weir::detail
