import pytest

from profcore.model.values import FrameKind
from profcore.views.functions import Function
from profcore.views.names import short_names, without_lists


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("std::vector<int> ns::(anonymous namespace)::make<int, 3>(char const*)", "ns::make"),
        ("ns::Table<std::pair<int, int> >::find[abi:cxx11](int) const &", "ns::Table::find"),
        ("bool ns::operator< <int>(A const&, A const&)", "ns::operator<"),
        ("ns::Stream::operator<<(int)", "ns::Stream::operator<<"),
        ("ns::Pointer<A>::operator->() const", "ns::Pointer::operator->"),
        ("operator new(unsigned long)", "operator new"),
        ("run(int) const::'lambda'(long)::operator()(long) const", "run::'lambda'::operator()"),
        ("decltype((a) > (b)) ns::greater<int>(int, int)", "ns::greater"),
        ("void at::parallel<F>(long, F const&) (._omp_fn)", "at::parallel"),
        (
            "rayon::sort::merge::<(u32, f64), fn(u8) -> bool>::{closure#0}",
            "rayon::sort::merge::{closure#0}",
        ),
        ("<polars::Frame>::sort", "polars::Frame::sort"),
        ("<&mut job::Stack<L, F> as job::Job>::execute", "job::Stack::execute"),
        ("<[u8] as core::hash::Hash>::hash", "core::hash::Hash::hash"),
        ("core::ops::<impl ops::Add<T> for num::Big<T>>::add", "core::ops::num::Big::add"),
        (
            "<&hash::group<u64>::{closure#0} as ops::FnMut<(u8,)>>::call_mut",
            "hash::group::{closure#0}::call_mut",
        ),
        ("alloc::slice::<impl [T]>::sort_by", "alloc::slice::sort_by"),
        ("int a::f(int) or int a::g(int) or 7 others", "a::f or a::g or 7 others"),
        ("void sort<int>(int*) or void sort<long>(long*)", "sort (folded)"),
        ("ns::cut<short", "ns::cut"),
    ],
)
def test_a_name_loses_its_lists_and_keeps_its_function(name, short):
    assert without_lists(name) == short


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["f<A>(int)", "f<B>(double)", "g(int)"], ["f(int)", "f(double)", "g"]),
        (["f<A>(int)", "f<B>(int)"], ["f<A>(int)", "f<B>(int)"]),
        ([f"f<{'A' * 80}>(int)", f"f<{'B' * 80}>(int)"], ["f #1", "f #2"]),
    ],
)
def test_namesakes_keep_what_tells_them_apart(names, expected):
    functions = [Function(FrameKind.NATIVE, name, "/lib/a.so") for name in names]
    assert list(short_names(functions).values()) == expected
