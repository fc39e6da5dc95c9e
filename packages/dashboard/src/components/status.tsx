/** These components show a status. A colour always comes with words, for users who cannot tell colours apart. */
import { type ComponentChildren, createContext, type VNode } from 'preact';
import { useContext } from 'preact/hooks';

/** A tone is the colour and severity of a status. The most urgent comes first. */
export const TONES = ['bad', 'warn', 'plain', 'info', 'good'] as const;

export type Tone = (typeof TONES)[number];

/** Tells a component whether the data around it is out of date. `Freshness` provides the value. */
export const IsOutdated = createContext(false);

export type BadgeProps = { tone: Tone; label: string };

/** Shows a status label. If the data is out of date, the label loses its colour and is put in the past tense. */
export function Badge({ tone, label }: BadgeProps): VNode {
  if (useContext(IsOutdated)) return <span class="badge plain">Was: {label}</span>;
  return <span class={`badge ${tone}`}>{label}</span>;
}

export function Notice({ tone, children }: { tone: Tone; children: ComponentChildren }): VNode {
  return (
    <p class={`notice ${tone}`} role={tone === 'bad' ? 'alert' : 'status'}>
      {children}
    </p>
  );
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }): VNode {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

/** Shows a loading message, or the error, in place of data that has not been loaded. */
export function Pending({ error }: { error?: string }): VNode {
  if (error) return <Notice tone="bad">{error}</Notice>;
  return (
    <p class="empty pending" role="status">
      Loading…
    </p>
  );
}

export function Meter({ fraction, tone }: { fraction: number; tone: Tone }): VNode {
  return (
    <span class={`meter ${tone}`} aria-hidden="true">
      <span style={{ width: `${100 * Math.min(1, fraction || 0)}%` }} />
    </span>
  );
}
