#include "channel.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace apple {
namespace {

struct Pipes {
  int requests, replies;
};

Pipes StartEmulator() {
  int requests[2], replies[2];
  if (pipe2(requests, O_CLOEXEC) || pipe2(replies, O_CLOEXEC)) Die("emulator: no pipes");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, requests[0], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, replies[1], STDOUT_FILENO);
  const string command = Setting("APPLE_EMULATOR_COMMAND");
  const char* argv[] = {"/bin/sh", "-c", command.c_str(), nullptr};
  if (posix_spawn(nullptr, argv[0], &actions, nullptr, const_cast<char**>(argv), environ))
    Die("emulator: cannot start " + command);
  posix_spawn_file_actions_destroy(&actions);
  close(requests[0]);
  close(replies[1]);
  return {requests[1], replies[0]};
}

// Repeats `read` or `write` until all is done.
template <class Call, class Byte>
void Transfer(Call call, int fd, Byte* data, size_t size) {
  while (size) {
    const ssize_t done = call(fd, data, size);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) Die("emulator: the process has died");
    data += done;
    size -= done;
  }
}

Message Exchange(const Message& request) {
  static std::mutex mutex;
  const std::lock_guard<std::mutex> lock(mutex);
  static const Pipes pipes = StartEmulator();
  const Message framed = Message().Add(request.bytes());
  Transfer(write, pipes.requests, framed.bytes().data(), framed.bytes().size());
  int64_t size = 0;
  Transfer(read, pipes.replies, reinterpret_cast<char*>(&size), sizeof size);
  string reply(size, 0);
  Transfer(read, pipes.replies, reply.data(), size);
  return Message(std::move(reply));
}

}  // namespace

Message& Message::Add(int64_t number) {
  bytes_.append(reinterpret_cast<const char*>(&number), sizeof number);
  return *this;
}

Message& Message::Add(string_view text) {
  Add(text.size()).bytes_.append(text);
  return *this;
}

int64_t Message::Number() {
  int64_t number = 0;
  position_ += bytes_.copy(reinterpret_cast<char*>(&number), sizeof number, position_);
  return number;
}

string_view Message::Text() {
  const size_t size = Number();
  position_ += size;
  return string_view(bytes_).substr(position_ - size, size);
}

Message Ask(const Message& request) {
  Message reply = Exchange(request);
  const string_view outcome = reply.Text();
  if (outcome == "abort") Die(reply.Text());
  if (outcome == "unmodelled") throw Unmodelled{};
  if (outcome == "error") throw Error{TF_Code(reply.Number()), string(reply.Text())};
  return reply;
}

string Setting(const char* name) {
  const char* value = std::getenv(name);
  if (!value) Die("emulator: " + string(name) + " is not set: use `python -m emulator`");
  return value;
}

void Die(string_view reason) {
  std::fprintf(stderr, "%.*s\n", int(reason.size()), reason.data());
  std::abort();
}

}  // namespace apple
