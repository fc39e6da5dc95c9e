import { useLayoutEffect, useState } from 'preact/hooks';

const THEMES = ['auto', 'light', 'dark'] as const;
const STORAGE_KEY = 'metaq-theme';

export type Theme = (typeof THEMES)[number];

/** Returns the theme and a function that switches to the next one. `auto` follows the operating system. */
export function useTheme(): [Theme, () => void] {
  const [theme, setTheme] = useState(
    () => THEMES.find((each) => each === localStorage.getItem(STORAGE_KEY)) ?? 'auto',
  );
  // The theme is applied before the charts are drawn, since they read their colours from the page.
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme;
    localStorage.setItem(STORAGE_KEY, theme);
  }, [theme]);
  return [theme, () => setTheme(THEMES[THEMES.indexOf(theme) + 1] ?? 'auto')];
}
