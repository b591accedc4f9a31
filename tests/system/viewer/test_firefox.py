"""The main tests of the other files, again in Firefox."""

# ruff: noqa: F401

import pytest
from helpers.firefox import firefox_page
from helpers.running import Runner
from system.viewer.test_address import (
    test_back_and_forward_go_through_each_step,
    test_inverting_turns_the_zoomed_part_over_and_back,
    test_plumbing_measure_and_range_keep_the_zoom_the_selection_and_the_filters,
    test_reload_and_another_copy_of_the_page_show_the_same_view_and_reset_undoes_it,
)
from system.viewer.test_answers import (
    test_all_callers_of_a_recursive_function_are_listed_and_count_once,
    test_folded_frames_can_still_be_found_copied_and_unfolded,
    test_self_means_the_same_in_every_view,
)
from system.viewer.test_controls import (
    test_a_name_in_a_table_is_copied_by_mouse_or_by_key,
    test_a_stack_is_copied_callers_first_from_every_view,
    test_escape_clears_the_search_from_anywhere,
    test_matches_outside_the_zoom_are_pointed_out,
    test_names_come_first_on_a_narrow_page,
    test_tab_key_passes_every_control_in_both_directions,
)
from system.viewer.test_filters import (
    test_chosen_track_scrolls_into_sight_with_its_pid,
    test_dragging_on_the_timeline_selects_a_range,
    test_filters_by_host_worker_process_thread_and_task,
)
from system.viewer.test_views import (
    test_call_tree_opens_its_hottest_path_and_works_by_keyboard,
    test_flame_graph_lays_out_callees_by_weight,
    test_flame_graph_works_by_keyboard,
    test_page_that_was_cut_short_says_so_wherever_it_ends,
    test_search_fades_the_rest_and_narrows_the_tables,
    test_selected_function_of_a_comparison_has_its_own_change_and_its_lines,
)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with Runner(tmp_path_factory.mktemp("firefox")) as run, firefox_page(run) as page:
        yield page
