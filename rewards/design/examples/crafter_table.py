"""An example program for Crafter: collect wood and place a table"""

WOOD_FOR_A_TABLE = 2


def reward(s, prev):
    if prev.achievement_place_table > 0:
        return {"table": 0.0}
    terms = {"table": 2.0 * s.achievement_place_table}
    if prev.inventory_wood < WOOD_FOR_A_TABLE:
        terms["wood"] = s.achievement_collect_wood - prev.achievement_collect_wood
        if terms["wood"] == 0:
            terms["approach"] = 0.1 * (prev.distance_to_tree - s.distance_to_tree)
            terms["face"] = 0.1 * (s.facing_tree - prev.facing_tree)
    return terms
