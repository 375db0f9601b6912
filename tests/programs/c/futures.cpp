// Three waits of 5 ms in a row, by the standard library's means.
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <future>
#include <thread>

using namespace std::chrono;

int main() {
    auto start = steady_clock::now();
    std::async(std::launch::async, [] { std::this_thread::sleep_for(5ms); }).get();
    std::promise<int>().get_future().wait_for(5ms);
    std::mutex mutex;
    std::unique_lock<std::mutex> lock(mutex);
    std::condition_variable().wait_for(lock, 5ms, [] { return false; });
    std::printf("%.6f\n", duration<double, std::milli>(steady_clock::now() - start).count());
}
