#pragma once

#include <utility>

namespace tutti::core {

/// A base class that lets an object be in one List with the same `Tag` at a time.
template <class Tag = void>
class Hook {
 public:
  Hook() noexcept = default;
  /// A copy is in no list.
  Hook(const Hook& /*other*/) noexcept {}
  Hook& operator=(const Hook&) = delete;
  ~Hook() { unlink(); }

  [[nodiscard]] bool linked() const noexcept { return next_ != nullptr; }
  void unlink() noexcept {
    if (!linked()) return;
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = nullptr;
  }

 private:
  template <class, class>
  friend class List;
  Hook* previous_ = nullptr;
  Hook* next_ = nullptr;
};

/// An intrusive list: it owns nothing and never allocates.
template <class T, class Tag = void>
class List {
  using Node = Hook<Tag>;

 public:
  /// Stays valid when the element it points to is unlinked, but not when the next one is.
  class Iterator {
   public:
    explicit Iterator(Node* node) noexcept : node_(node), next_(node->next_) {}
    T& operator*() const noexcept { return static_cast<T&>(*node_); }
    Iterator& operator++() noexcept { return *this = Iterator(next_); }
    bool operator==(const Iterator& other) const noexcept { return node_ == other.node_; }

   private:
    Node* node_;
    Node* next_;
  };

  List() noexcept { end_.previous_ = end_.next_ = &end_; }
  List(const List&) = delete;
  List& operator=(const List&) = delete;
  ~List() {
    while (pop() != nullptr) {
    }
  }

  [[nodiscard]] bool empty() const noexcept { return end_.next_ == &end_; }
  [[nodiscard]] T* front() const noexcept { return element(end_.next_); }
  [[nodiscard]] T* back() const noexcept { return element(end_.previous_); }
  [[nodiscard]] Iterator begin() const noexcept { return Iterator(end_.next_); }
  [[nodiscard]] Iterator end() const noexcept { return Iterator(&end_); }

  /// Appends `item`, and removes it from the list that it was in.
  void push(T& item) noexcept {
    Node& node = item;
    node.unlink();
    node.previous_ = end_.previous_;
    node.next_ = &end_;
    end_.previous_->next_ = &node;
    end_.previous_ = &node;
  }

  T* pop() noexcept {
    T* item = front();
    if (item != nullptr) remove(*item);
    return item;
  }

  void take_all(List& other) noexcept {
    while (T* item = other.front()) push(*item);
  }

  template <class Predicate>
  [[nodiscard]] T* find(const Predicate& matches) const {
    for (T& item : *this) {
      if (matches(item)) return &item;
    }
    return nullptr;
  }

  static void remove(T& item) noexcept { static_cast<Node&>(item).unlink(); }
  static bool holds(const T& item) noexcept { return static_cast<const Node&>(item).linked(); }

 private:
  T* element(Node* node) const noexcept { return node == &end_ ? nullptr : static_cast<T*>(node); }

  mutable Node end_;
};

}  // namespace tutti::core
