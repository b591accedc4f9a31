from profcore.analyze.perf.kallsyms import KernelSymbols


def test_kernel_addresses_get_the_name_of_their_function_or_none():
    symbols = KernelSymbols(
        [
            b"ffffffff81000000 T _text\n",
            b"ffffffff81000000 T start\n",
            b"ffffffff81000100 T _etext\n",
            b"ffffffff81000200 D table\n",
            b"ffffffffc0000000 t probe\t[driver]\n",
        ]
    )
    assert symbols.frame(0xFFFFFFFF81000010).name == "start"
    assert symbols.frame(0xFFFFFFFFC0000010).library == "[driver]"
    for address in (0x1000, 0xFFFFFFFF81000110, 0xFFFFFFFF81000210, 0xFFFFFFFFD0000000):
        assert not symbols.frame(address).named


def test_hidden_kernel_addresses_name_nothing():
    symbols = KernelSymbols([b"0000000000000000 T one\n", b"0000000000000000 T two\n"])
    assert not symbols and not symbols.frame(0x10).named
