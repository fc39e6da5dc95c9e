/** Chooses the colour for each cause of lag. The labels come from the broker, so that they match the CLI's. */
import type { GroupView, LagCause, LagFinding } from '@metaq/server/dashboard';
import type { BadgeProps, Tone } from './components/status.tsx';

const TONES: Record<LagCause, Tone> = {
  unavailable: 'bad',
  'no-members': 'bad',
  unsubscribed: 'warn',
  unowned: 'bad',
  'cannot-fetch': 'bad',
  retrying: 'bad',
  stuck: 'bad',
  stalled: 'bad',
  'dead-lettering': 'bad',
  paused: 'warn',
  'no-receivers': 'warn',
  'keys-moving': 'warn',
  hot: 'warn',
  'slow-member': 'warn',
  slow: 'warn',
  redriving: 'plain',
  uncommitted: 'plain',
  measuring: 'plain',
  'catching-up': 'info',
  expired: 'bad',
};

export function badgeOfFinding({ cause, label }: LagFinding): BadgeProps {
  return { tone: TONES[cause], label };
}

export function badgeOfGroup({ findings: [first], memberCount }: GroupView): BadgeProps {
  if (first) return badgeOfFinding(first);
  return memberCount > 0 ? { tone: 'good', label: 'Keeping up' } : { tone: 'plain', label: 'Idle' };
}
