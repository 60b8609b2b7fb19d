// Solves a Poisson problem on the unit square by conjugate gradients. Each rank has a band of the
// grid's rows, and exchanges the rows at its edges with its neighbours.
//
//     tutti run -n 4 -- solver

#include <tutti/tutti.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <span>
#include <stdexcept>
#include <vector>

namespace {

constexpr int side = 127;  ///< Points in each direction, within the boundary.
constexpr double spacing = 1.0 / (side + 1);
constexpr int max_iterations = 10 * side;

// The solution is a cubic in each direction, so the five-point stencil has no error of its own.
double solution(double x, double y) { return x * (1 - (x * x)) * y * (1 - y); }
double source(double x, double y) { return (6 * x * y * (1 - y)) + (2 * x * (1 - (x * x))); }

/// One rank's rows, with one more above and below for a neighbour's row or the boundary.
class Band {
 public:
  explicit Band(int rows) : rows_(rows) {
    for (int row = 0; row < rows + 2; ++row) values_.insert(values_.end(), side, 0.0);
  }

  /// Row 1 is the first of this rank's own.
  std::span<double> row(std::ptrdiff_t index) { return {values_.begin() + (index * side), side}; }
  std::span<double> own() { return {values_.begin() + side, values_.end() - side}; }
  [[nodiscard]] int rows() const { return rows_; }

 private:
  int rows_;
  std::vector<double> values_;
};

Band sample(double (*function)(double, double), int first_row, int rows) {
  Band band(rows);
  for (int point = first_row * side; double& value : band.own()) {
    const std::div_t place = std::div(point++, side);
    value = function((place.rem + 1) * spacing, (place.quot + 1) * spacing);
  }
  return band;
}

tutti::Work exchange_halos(const tutti::Group& world, Band& band) {
  const tutti::Batch batch = world.batch();
  if (const int above = world.rank() - 1; above >= 0)
    batch.send(band.row(1), above).recv(band.row(0), above);
  if (const int below = world.rank() + 1; below < world.size())
    batch.send(band.row(band.rows()), below).recv(band.row(band.rows() + 1), below);
  return batch.start();
}

/// Applies the negative Laplacian.
void multiply(Band& in, Band& out) {
  for (int y = 1; y <= in.rows(); ++y) {
    const std::span row = in.row(y);
    for (std::size_t x = 0; x < side; ++x) {
      const double around = (x > 0 ? row[x - 1] : 0) + (x + 1 < side ? row[x + 1] : 0) +
                            in.row(y - 1)[x] + in.row(y + 1)[x];
      out.row(y)[x] = ((4 * row[x]) - around) / (spacing * spacing);
    }
  }
}

/// `out` becomes `a + factor * b`.
void add_scaled(Band& out, Band& a, double factor, Band& b) {
  std::ranges::transform(a.own(), b.own(), out.own().begin(),
                         [factor](double x, double y) { return x + (factor * y); });
}

asio::awaitable<double> dot(const tutti::Group& world, Band& a, Band& b) {
  double sum = std::inner_product(a.own().begin(), a.own().end(), b.own().begin(), 0.0);
  co_await world.all_reduce(sum);
  co_return sum;
}

asio::awaitable<void> solve(tutti::Engine& engine) {
  const tutti::Group world = co_await engine.join();
  if (world.size() > side) throw std::runtime_error("the grid has 127 rows; start no more ranks");
  const int height = (side + world.rank()) / world.size();
  int first_row = 0;
  co_await world.exclusive_scan(height, first_row);

  Band estimate(height);
  Band product(height);
  Band residual = sample(source, first_row, height);
  Band direction = residual;
  double norm = co_await dot(world, residual, residual);
  const double goal = 1e-20 * norm;
  int iterations = 0;
  for (; norm > goal && iterations < max_iterations; ++iterations) {
    co_await exchange_halos(world, direction);
    multiply(direction, product);
    const double step = norm / co_await dot(world, direction, product);
    add_scaled(estimate, estimate, step, direction);
    add_scaled(residual, residual, -step, product);
    const double new_norm = co_await dot(world, residual, residual);
    add_scaled(direction, residual, new_norm / norm, direction);
    norm = new_norm;
  }

  Band error = sample(solution, first_row, height);
  add_scaled(error, error, -1, estimate);
  const double error_norm = spacing * std::sqrt(co_await dot(world, error, error));
  tutti::Indexed<double> peak{0, 0};
  for (int point = first_row * side; const double value : estimate.own()) {
    if (value > peak.value) peak = {value, point};
    ++point;
  }
  co_await world.all_reduce(peak, {.op = tutti::Op::max});
  if (world.rank() == 0) {
    std::printf("the peak is %.9f, in row %ld and column %ld\n", peak.value, peak.index / side,
                peak.index % side);
    std::printf("the error is %.1e after %d iterations\n", error_norm, iterations);
  }
  if (!(error_norm < 1e-9)) throw std::runtime_error("the solver has not converged");
}

}  // namespace

int main() { return tutti::run(solve); }
